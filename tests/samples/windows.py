import functools

import numpy as np

from ferrule import ops
from samples.sample import Fixed, Sample, noise, small, spoiled, weights

# The input's shape, the weights' shape, and options.
CONVOLUTIONS = {
    "pointwise": ((2, 19, 5, 7), (35, 19, 1, 1), {}),
    "strided-pointwise": ((1, 16, 9, 8), (17, 16, 1, 1), {"strides": (2, 3)}),
    "3x3": ((2, 11, 9, 13), (21, 11, 3, 3), {"padding": ((1, 1), (1, 1))}),
    "uneven": (
        (1, 9, 8, 11),
        (5, 9, 2, 4),
        {"padding": ((0, 3), (2, 1)), "strides": (2, 1), "dilations": (3, 2)},
    ),
    "same": ((1, 8, 7, 10), (4, 8, 4, 3), {"padding": "same_lower", "strides": (2, 2)}),
    "first-layer": (
        (2, 3, 23, 19),
        (18, 3, 7, 7),
        {"padding": ((3, 2), (3, 3)), "strides": (2, 2)},
    ),
    "patches": ((1, 3, 9, 14), (50, 3, 4, 4), {"strides": (4, 4)}),
    "one-channel": ((1, 1, 6, 6), (1, 1, 3, 3), {"dilations": (1, 2)}),
    "deep": ((1, 300, 4, 5), (20, 300, 3, 3), {"padding": "same_upper"}),
    "deeper": ((1, 900, 5), (7, 900, 2), {}),
    "many-pixels": ((1, 8, 40, 33), (9, 8, 3, 3), {"padding": "same_upper"}),
    "grouped": ((2, 12, 6, 5), (57, 4, 3, 3), {"groups": 3, "padding": "same_upper"}),
    "multiplier": ((1, 5, 6, 5), (10, 1, 3, 3), {"groups": 5}),
    "depthwise": ((2, 43, 9, 7), (43, 1, 3, 3), {"groups": 43, "padding": "same_upper"}),
    "depthwise-strided": (
        (1, 3, 30, 21),
        (3, 1, 5, 4),
        {"groups": 3, "strides": (2, 3), "dilations": (2, 1), "padding": ((4, 0), (1, 2))},
    ),
    "1d": ((2, 10, 31), (6, 10, 5), {"dilations": (3,), "padding": ((6,), (6,))}),
    "one-column": ((2, 3, 19, 1), (5, 3, 4, 1), {"strides": (2, 3), "padding": ((2, 0), (1, 0))}),
    "3d": (
        (2, 9, 4, 5, 6),
        (7, 9, 2, 3, 2),
        {"strides": (1, 2, 2), "padding": ((1, 0, 1), (0, 1, 1))},
    ),
    "all-padding": ((1, 8, 0, 2), (3, 8, 1, 1), {"padding": ((1, 2), (1, 0))}),
    "no-images": ((0, 3, 5, 5), (4, 3, 3, 3), {}),
}

TRANSPOSED = {
    "1d": ((2, 6, 9), (6, 5, 8), {"strides": (4,), "crop": ((2,), (2,))}),
    "2d": (
        (2, 4, 5, 3),
        (4, 3, 3, 2),
        {"strides": (2, 3), "dilations": (2, 1), "crop": ((1, 0), (-1, -2)), "groups": 2},
    ),
    "3d": (
        (1, 3, 2, 3, 4),
        (3, 9, 2, 3, 1),
        {"strides": (1, 2, 3), "crop": ((0, 2, -1), (1, 0, 0))},
    ),
}

POOLS = {
    "3x3": ((2, 21, 9, 8), (3, 3), {"strides": (2, 2), "padding": ((1, 1), (1, 1))}),
    "ceil": (
        (1, 3, 10, 7),
        (3, 2),
        {"strides": (3, 2), "ceil_mode": True, "padding": ((1, 0), (1, 0))},
    ),
    "dilated-1d": ((2, 40, 30), (4,), {"dilations": (3,), "padding": "same_lower"}),
    "3d": ((1, 2, 4, 5, 6), (2, 3, 2), {"strides": (1, 2, 2)}),
}


def _with_weights(x, *, shape, options):
    return ops.conv(x, weights(*shape), weights(shape[0], seed=2), **options)


def _pools(x, *, kernel, options):
    averages = [
        ops.average_pool(x, kernel, count_padding=counts, **options) for counts in (False, True)
    ]
    return [ops.pool("max", x, kernel, **options), *averages]


def _residual_block(x, gate):
    y = ops.relu(_with_weights(x, shape=(10, 9, 3, 3), options={"padding": "same_upper"}))
    y = _with_weights(y, shape=(10, 1, 3, 3), options={"padding": "same_upper", "groups": 10})
    y = y * ops.sigmoid(y) * gate
    y = ops.relu(
        _with_weights(y, shape=(10, 10, 1, 1), options={})
        + _with_weights(x, shape=(10, 9, 1, 1), options={})
    )
    joined = ops.concat([ops.narrow(y, 1, 3, 5), x], 1)
    return (
        joined,
        ops.mean(joined, [2, 3]),
        ops.softmax(joined, 1),
        ops.gather(y, ops.constant([2, 0]), 2),
    )


def samples():
    for name, (image, shape, options) in CONVOLUTIONS.items():
        yield Sample(
            f"conv-{name}",
            functools.partial(_with_weights, shape=shape, options=options),
            noise(*image),
        )
    for name in ("3x3", "first-layer", "grouped", "depthwise"):
        image, shape, options = CONVOLUTIONS[name]
        yield Sample(
            f"conv-fed-{name}",
            functools.partial(ops.conv, **options),
            noise(*image),
            noise(*shape) / 8,
        )
        yield Sample(
            f"conv-nan-{name}",
            functools.partial(_with_weights, shape=shape, options=options),
            spoiled(noise(*image), np.nan, np.inf),
        )
    for dtype in ("float64", "float16", "int32"):
        image, shape, options = CONVOLUTIONS["grouped"]
        yield Sample(
            f"conv-{dtype}",
            functools.partial(ops.conv, **options),
            small(*image, dtype=dtype),
            Fixed(small(*shape, dtype=dtype)),
        )
    yield Sample("conv-block", _residual_block, noise(2, 9, 7, 6), noise(2, 10, 1, 1))
    for name, (image, shape, options) in TRANSPOSED.items():
        for dtype in ("float32", "float64"):
            yield Sample(
                f"conv-transpose-{name}-{dtype}",
                functools.partial(ops.conv_transpose, **options),
                noise(*image, dtype=dtype),
                noise(*shape, dtype=dtype),
            )
    for name, (image, kernel, options) in POOLS.items():
        yield Sample(
            f"pool-{name}",
            functools.partial(_pools, kernel=kernel, options=options),
            noise(*image) - 3,
        )
    image, kernel, options = POOLS["3x3"]
    yield Sample(
        "pool-nan",
        functools.partial(_pools, kernel=kernel, options=options),
        spoiled(noise(*image), np.nan, np.inf, -np.inf),
    )
    for dtype in ("float64", "int8"):
        yield Sample(
            f"pool-{dtype}",
            lambda x: ops.pool("max", x, (3, 3), padding="same_upper"),
            noise(1, 2, 5, 4, dtype=dtype),
        )
