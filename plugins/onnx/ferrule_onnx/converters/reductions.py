"""Operators that combine or order the elements along axes."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Literal

from ferrule import ops
from ferrule.frontend import ConverterMap
from ferrule.ir import FLOAT64, Dim, Kind, Value, dims, kind

converters = ConverterMap()

_Reduction = Callable[[Value, Sequence[int]], Value]

_sum = functools.partial(ops.reduce, "sum", keepdims=True)


def _real(x: Value) -> Value:
    """`x` in a type whose squares, roots and logarithms are worth having."""
    return ops.widen(x) if kind(x.dtype) is Kind.FLOAT else ops.cast(x, FLOAT64)


def _sum_of_squares(x: Value, axes: Sequence[int]) -> Value:
    wide = ops.widen(x)
    return _sum(wide * wide, axes)


# With the opset at which `axes` turns from an attribute into an operand.
_REDUCTIONS: dict[str, tuple[int, _Reduction]] = {
    "ReduceSum": (13, _sum),
    "ReduceProd": (18, functools.partial(ops.reduce, "prod", keepdims=True)),
    "ReduceMin": (18, functools.partial(ops.reduce, "min", keepdims=True)),
    "ReduceMax": (18, functools.partial(ops.reduce, "max", keepdims=True)),
    "ReduceMean": (18, functools.partial(ops.mean, keepdims=True)),
    "ReduceSumSquare": (18, _sum_of_squares),
    "ReduceL1": (18, lambda x, axes: _sum(abs(x), axes)),
    "ReduceL2": (18, lambda x, axes: ops.sqrt(_sum_of_squares(_real(x), axes))),
    "ReduceLogSum": (18, lambda x, axes: ops.log(_sum(_real(x), axes))),
    "ReduceLogSumExp": (18, lambda x, axes: ops.log_sum_exp(_real(x), axes, keepdims=True)),
}


def _add_reduction(op_type: str, operand_since: int, reduction: _Reduction) -> None:
    def reduce(x: Value, axes: Sequence[Dim], keepdims: int) -> Value:
        if all(isinstance(axis, int) for axis in axes):  # an axis may be named twice
            axes = list({ops.normalize_axis(dims.bounds(axis)[0], x.rank) for axis in axes})
        return ops.cast(ops.over_axes(x, axes, reduction, keepdims=bool(keepdims)), x.dtype)

    @converters.add(op_type, since=1)
    def by_attribute(x: Value, *, axes: Sequence[int] = (), keepdims: int = 1) -> Value:
        return reduce(x, axes or range(x.rank), keepdims)

    @converters.add(op_type, since=operand_since)
    def by_operand(
        x: Value, axes: Value | None = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0
    ) -> Value:
        given = () if axes is None else ops.to_dims(axes)
        return reduce(x, given if given or noop_with_empty_axes else range(x.rank), keepdims)


def _add_arg_reduction(op_type: str, extreme: Literal["min", "max"]) -> None:
    @converters.add(op_type, since=1)
    def arg_reduce(
        x: Value, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
    ) -> Value:
        if not select_last_index:
            return ops.arg_reduce(extreme, x, axis, keepdims=bool(keepdims))
        from_the_end = ops.arg_reduce(extreme, ops.flip(x, [axis]), axis, keepdims=bool(keepdims))
        return x.shape[axis] - 1 - from_the_end


def _add_cumulative(
    op_type: str, since: int, reduction: Literal["sum", "prod"], neutral: int
) -> None:
    @converters.add(op_type, since=since)
    def cumulative(x: Value, axis: Value, *, exclusive: int = 0, reverse: int = 0) -> Value:
        def scan(x: Value, axis: int) -> Value:
            flipped = [axis] if reverse else []
            x = ops.flip(x, flipped)
            if exclusive:
                shift = [int(other == axis) for other in range(x.rank)]
                x = ops.pad(x, shift, [-width for width in shift], fill=neutral)
            return ops.flip(ops.cumulative(reduction, x, axis), flipped)

        return ops.along_axis(x, ops.to_dim(axis), scan)


for _op_type, _entry in _REDUCTIONS.items():
    _add_reduction(_op_type, *_entry)
_add_arg_reduction("ArgMin", "min")
_add_arg_reduction("ArgMax", "max")
_add_cumulative("CumSum", 11, "sum", neutral=0)
_add_cumulative("CumProd", 26, "prod", neutral=1)


@converters.add("LogCumSumExp", since=29)
def log_cum_sum_exp(x: Value, *, axis: int = 0) -> Value:
    return ops.cumulative_log_sum_exp(x, axis)


@converters.add("TopK", since=1)
def top_k_by_attribute(x: Value, *, k: int, axis: int = -1) -> tuple[Value, Value]:
    return ops.top_k(x, k, axis)


@converters.add("TopK", since=10, ignores=["sorted"])  # sorted is one of the orders allowed
def top_k(x: Value, k: Value, *, axis: int = -1, largest: int = 1) -> tuple[Value, Value]:
    return ops.top_k(x, ops.to_dim(k, signed=False), axis, largest=bool(largest))
