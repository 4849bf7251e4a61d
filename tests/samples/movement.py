import numpy as np

from ferrule import ops
from samples.sample import Fixed, Sample, noise, small

# One of each element size, and strings.
DTYPES = ["uint8", "float16", "float32", "int64", "complex128", "object"]


def _slices(x):
    bounds = [(1, None, 1), (None, -2, 3), (None, None, -1), (-2, 0, -2), (9, 2, 1), (-99, 99, 2)]
    return [ops.slice_axis(x, axis, *bound) for axis in range(x.rank) for bound in bounds]


def _reshapes(x):
    a, b, c = x.shape
    swapped = ops.transpose(x, [1, 0, 2])
    spread = ops.broadcast_to(ops.unsqueeze(x, [1]), [a, 2, b, c])
    return [
        ops.reshape(y, shape) for y in (x, swapped) for shape in ([-1], [a * b, c], [b, 1, a * c])
    ] + [ops.reshape(spread, [a * 2, b * c])]


def _pads(x):
    return [
        ops.pad(x, [1, 0, -1], [2, 5, 3], mode, 7)
        for mode in ("constant", "edge", "reflect", "symmetric", "wrap")
    ]


def samples():
    for dtype in DTYPES:
        x = noise(3, 37, 6, dtype=dtype)
        yield Sample(
            f"transpose-{dtype}",
            lambda x: [ops.transpose(x, p) for p in ([2, 0, 1], [1, 2, 0], [1, 0, 2])],
            x,
        )
        yield Sample(
            f"concat-{dtype}", lambda x, y, z: ops.concat([x, y, z, x], 1), x, x[:, :0], x[:, :5]
        )
        yield Sample(
            f"gather-{dtype}",
            lambda x, i: [ops.gather(x, i, axis) for axis in range(3)],
            x,
            small(2, 5, low=-3, high=3),
        )
        yield Sample(
            f"scatter-{dtype}",
            ops.scatter_nd,
            x,
            Fixed(np.array([[2, -1], [0, 4], [2, 36]])),
            noise(3, 6, dtype=dtype, seed=1),
        )
    yield Sample("transpose-large", lambda x: ops.transpose(x, [1, 0]), noise(263, 131))
    for pixels in (3, 4, 23, 2731):
        yield Sample(
            f"transpose-planes-{pixels}", lambda x: ops.transpose(x, [0, 2, 1]), noise(2, 3, pixels)
        )
    yield Sample("transpose-empty", lambda x: ops.transpose(x, [1, 0]), noise(0, 3))
    yield Sample("slice", _slices, noise(5, 1, 8))
    yield Sample(
        "slice-at-run-time",
        lambda x, b: ops.slice_axis(x, 1, *ops.to_dims(b)),
        noise(2, 9),
        Fixed(np.array([2**63 - 1, -(2**63), -2])),
    )
    yield Sample("reshape", _reshapes, noise(4, 3, 5))
    yield Sample(
        "broadcast", lambda x, like: ops.broadcast_to(x, like.shape), noise(3, 1), noise(2, 3, 4)
    )
    yield Sample("tile", lambda x: ops.tile(x, [2, 1, 3]), noise(2, 3, 2))
    yield Sample("pad", _pads, noise(2, 3, 4))
    yield Sample("pad-empty", lambda x: ops.pad(x, [1, 1], [0, 2], fill=3), noise(0, 2))
    yield Sample(
        "iota", lambda x: [ops.iota(x.shape[0] * 100), ops.from_dims(x.shape)], noise(3, 2)
    )
    yield Sample(
        "sizes-wrap-around",
        lambda x: (ops.from_dims(x.shape) * 6364136223846793005 + (2**63 - 1)) % 1000,
        noise(5, 7),
    )
    yield Sample("gather-scalar", lambda x, i: ops.gather(x, i, 1), noise(3, 4, 5), np.int32(-2))
    yield Sample("gather-nothing", ops.gather, noise(0, 4), small(0))
    yield Sample("gather-many", ops.gather, noise(50, 67), small(3, 400, low=-50, high=50))
    yield Sample(
        "gather-elements", lambda x, i: ops.gather_elements(x, i, 1), noise(3, 4, 5), small(2, 7, 5)
    )
    yield Sample(
        "gather-nd", lambda x, i: ops.gather_nd(x, i, 1), noise(2, 4, 5, 3), Fixed(small(2, 6, 2))
    )
    for combine in ("add", "multiply", "minimum", "maximum"):
        for dtype in ("float32", "float16", "int8", "bool"):
            operands = small(3, 4, dtype=dtype), small(3, 9), small(3, 9, dtype=dtype, seed=1)
            yield Sample(
                f"scatter-{combine}-{dtype}",
                lambda *xs, combine=combine: ops.scatter_elements(*xs, 1, combine),
                *operands,
            )
    yield Sample("nonzero", ops.flat_nonzero, small(7, 9, low=-1, high=2))
    yield Sample("nonzero-none", ops.flat_nonzero, np.zeros((2, 3), bool))
