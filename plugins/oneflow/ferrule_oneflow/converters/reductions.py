"""Reductions, scans, sorting, and the norms that are built on them."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Literal

from ferrule import ModelError, UnsupportedError, ops
from ferrule.frontend import ConverterMap, choose
from ferrule.ir import BOOL, INT32, Dim, Value, dims
from ferrule_oneflow.element_types import element_type

converters = ConverterMap()


def reduce(
    reduction: Literal["sum", "prod", "min", "max"],
    x: Value,
    *,
    axis: Sequence[int],
    keepdims: bool,
) -> Value:
    return ops.reduce(reduction, x, axis, keepdims=keepdims)


for _reduction in ("sum", "prod", "min", "max"):
    converters.add(f"reduce_{_reduction}")(functools.partial(reduce, _reduction))


@converters.add("reduce_any")
def reduce_any(x: Value, *, axis: Sequence[int], keepdims: bool) -> Value:
    return ops.reduce("max", ops.cast(x, BOOL), axis, keepdims=keepdims)


@converters.add("reduce_all")
def reduce_all(x: Value, *, axis: Sequence[int], keepdims: bool) -> Value:
    return ops.reduce("min", ops.cast(x, BOOL), axis, keepdims=keepdims)


@converters.add("reduce_mean")
def mean(x: Value, *, axis: Sequence[int], keepdims: bool) -> Value:
    return ops.mean(x, axis, keepdims=keepdims)


@converters.add("var")
def variance(x: Value, *, dim: Sequence[int], unbiased: bool, keepdim: bool, dtype: int) -> Value:
    deviation = ops.widen(x) - ops.mean(ops.widen(x), dim, keepdims=True)
    count = dims.product(x.shape[axis] for axis in dim)
    squares = ops.reduce("sum", deviation * deviation, dim, keepdims=keepdim)
    return ops.cast(squares / (count - unbiased), element_type(dtype))


@converters.add("cumsum")
def cumsum(x: Value, *, dim: int) -> Value:
    return ops.cumulative("sum", x, dim)


@converters.add("cumprod")
def cumprod(x: Value, *, dim: int) -> Value:
    return ops.cumulative("prod", x, dim)


@converters.add("argmax")
def argmax(x: Value) -> Value:
    return ops.arg_reduce("max", x, -1)


@converters.add("top_k", ignores=["sorted"])
def top_k(x: Value, *, k: Dim) -> Value:
    return ops.top_k(x, dims.minimum(k, x.shape[-1]))[1]


@converters.add("arg_sort")
def arg_sort(x: Value, *, direction: str) -> Value:
    largest = choose("direction", direction, {"ASCENDING": False, "DESCENDING": True})
    return ops.cast(ops.top_k(x, x.shape[-1], largest=largest)[1], INT32)


@converters.add("normalization", ignores=["momentum"])
def normalization(
    x: Value,
    moving_mean: Value | None = None,
    moving_variance: Value | None = None,
    gamma: Value | None = None,
    beta: Value | None = None,
    *,
    axis: int,
    epsilon: float,
    training: bool,
) -> Value:
    if gamma is None or beta is None:
        raise ModelError("it lacks its scale or its bias")
    x = ops.move_axis(x, axis, 1)
    if moving_mean is None or moving_variance is None:
        others = [0, *range(2, x.rank)]
        deviation = x - ops.mean(x, others, keepdims=True)
        moving_mean, moving_variance = ops.mean(x, others), ops.mean(deviation * deviation, others)
    elif training:
        raise UnsupportedError("it updates its statistics; call `eval()` on the module first")
    result = ops.batch_norm(x, gamma, beta, moving_mean, moving_variance, epsilon=epsilon)
    return ops.move_axis(result, 1, axis)


@converters.add("l2_normalize")
def l2_normalize(x: Value, *, axis: int, epsilon: float) -> Value:
    squares = ops.reduce("sum", x * x, [axis], keepdims=True)
    return x / ops.sqrt(ops.maximum(squares, epsilon))
