"""The converters, by family.

Those in a module's `converters` see numbers, and leave quantisation and a fused activation to
`on_floats`. Those in its `verbatim` take and give the tensors as they are stored.
"""

from ferrule.frontend import ConverterMap
from ferrule_tflite.converters import (
    arithmetic,
    control,
    detection,
    images,
    indexing,
    movement,
    products,
    recurrent,
    reductions,
    types,
)
from ferrule_tflite.floats import on_floats

FAMILIES = (
    arithmetic, control, detection, images, indexing, movement, products, recurrent, reductions,
    types,
)  # fmt: skip

converters = ConverterMap(*(family.verbatim for family in (control, images, types)))
for _family in FAMILIES:
    for _converter in getattr(_family, "converters", ()):
        converters.add(_converter.op_type)(on_floats(_converter))
