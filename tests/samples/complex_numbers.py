from ferrule import ops
from samples.sample import Sample, awkward, noise


def samples():
    for dtype in ("float32", "float64"):
        values = awkward(dtype)
        yield Sample(f"complex-from-{dtype}", ops.complex_from, values[:, None], values)
        yield Sample(f"hypot-{dtype}", ops.hypot, values[:, None], values)
    numbers = noise(3, 5) + 1j * noise(3, 5, seed=1)
    for dtype in ("complex64", "complex128"):
        yield Sample(f"complex-parts-{dtype}", ops.complex_parts, numbers.astype(dtype))
        yield Sample(f"magnitude-{dtype}", ops.magnitude, numbers.astype(dtype))
