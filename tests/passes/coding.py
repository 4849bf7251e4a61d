"""Quantised operands for the tests of rewrites."""

import numpy as np

from ferrule import ops
from ferrule.ir import FLOAT32, finite_range


def codes(*shape, dtype=np.int8, seed=0):
    """A constant that reaches both ends of its type, if it has room."""
    low, high = map(int, finite_range(np.dtype(dtype)))
    array = np.random.default_rng([seed, *shape]).integers(low, high + 1, shape)
    if array.size > 2:
        array.flat[:2] = low, high
    return ops.constant(array.astype(dtype))


def scales(*shape, seed=0):
    return ops.constant(np.random.default_rng([seed, *shape]).uniform(0.002, 0.01, shape), FLOAT32)


def real(x, scale=(), zero=None, **blocks):
    """Dequantised `x`. The parameters are given as numbers, or as the shapes to draw them in."""
    zero = scale if zero is None and not np.isscalar(scale) else zero or 0
    return ops.dequantize(
        x,
        ops.constant(scale, FLOAT32) if np.isscalar(scale) else scales(*scale),
        ops.constant(zero, x.dtype) if np.isscalar(zero) else codes(*zero, dtype=x.dtype, seed=1),
        FLOAT32,
        **blocks,
    )


def coded(x, scale, zero=0, dtype=np.uint8):
    return ops.quantize(x, scale, ops.constant(zero, dtype), dtype)
