"""One table of calls for every op. Tests of shape functions, references and kernels share it."""

from samples import (
    complex_numbers,
    elementwise,
    integers,
    movement,
    products,
    recurrent,
    reductions,
    structure,
    tables,
    windows,
)
from samples.sample import Sample

SAMPLES: list[Sample] = [
    sample
    for family in (
        complex_numbers,
        elementwise,
        integers,
        movement,
        products,
        recurrent,
        reductions,
        structure,
        tables,
        windows,
    )
    for sample in family.samples()
]
