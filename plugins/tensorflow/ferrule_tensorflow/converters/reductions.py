"""Reductions and scans."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Literal

from ferrule import ops
from ferrule.frontend import ConverterMap
from ferrule.ir import DType, Value
from ferrule_tensorflow.operands import is_float

converters = ConverterMap()


def _euclidean_norm(x: Value, axes: Sequence[int], *, keepdims: bool) -> Value:
    wide = ops.widen(x)
    total = ops.reduce("sum", wide * wide, axes, keepdims=keepdims)
    return ops.cast(ops.sqrt(total if is_float(x) else ops.cast(total, "float64")), x.dtype)


def _reduce(function: Callable[..., Value], x: Value, axes: Value, *, keep_dims: bool) -> Value:
    reduction = functools.partial(function, keepdims=True)
    return ops.over_axes(x, ops.to_dims(axes), reduction, keepdims=keep_dims)


_REDUCTIONS: dict[str, Callable[..., Value]] = {
    "Sum": functools.partial(ops.reduce, "sum"),
    "Prod": functools.partial(ops.reduce, "prod"),
    "Min All": functools.partial(ops.reduce, "min"),
    "Max Any": functools.partial(ops.reduce, "max"),
    "Mean": ops.mean,
    "EuclideanNorm": _euclidean_norm,
}
for _names, _function in _REDUCTIONS.items():
    converters.add(*_names.split())(functools.partial(_reduce, _function))


def _arg_reduce(
    reduction: Literal["min", "max"], x: Value, axis: Value, *, output_type: DType
) -> Value:
    """A NaN is passed over."""
    if is_float(x):
        x = ops.where(ops.is_nan(x), math.inf if reduction == "min" else -math.inf, x)

    def find(grouped: Value, axes: Sequence[int]) -> Value:
        return ops.arg_reduce(reduction, grouped, axes[0], keepdims=True)

    return ops.cast(ops.over_axes(x, [ops.to_dim(axis)], find), output_type)


converters.add("ArgMin")(functools.partial(_arg_reduce, "min"))
converters.add("ArgMax")(functools.partial(_arg_reduce, "max"))


def _scan(
    accumulate: Callable[[Value, int], Value],
    neutral: float,
    x: Value,
    axis: Value,
    *,
    exclusive: bool,
    reverse: bool,
) -> Value:
    first = neutral if exclusive else None
    return ops.directed_scan(accumulate, x, ops.to_dim(axis), reverse=reverse, first=first)


_SCANS: dict[str, tuple[Callable[[Value, int], Value], float]] = {
    "Cumsum": (functools.partial(ops.cumulative, "sum"), 0),
    "Cumprod": (functools.partial(ops.cumulative, "prod"), 1),
    "CumulativeLogsumexp": (ops.cumulative_log_sum_exp, -math.inf),
}
for _name, _scanning in _SCANS.items():
    converters.add(_name)(functools.partial(_scan, *_scanning))
