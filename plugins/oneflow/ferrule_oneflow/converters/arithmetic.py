"""Arithmetic, comparison and logic. OneFlow has already cast the operands to one type."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

from ferrule import ops
from ferrule.frontend import ConverterMap
from ferrule.ir import BOOL, FLOAT32, INT32, INT64, Dim, Kind, Value, kind
from ferrule_oneflow.element_types import element_type
from ferrule_oneflow.scalars import operand, operands, scalar, scalar_for

converters = ConverterMap()

_Binary = Callable[[Value, Value], Value]


def _floor_divide(a: Value, b: Value) -> Value:
    """Integers are divided as in C++, toward zero."""
    return ops.floor(a / b) if kind(a.dtype) is Kind.FLOAT else a / b


def _logical(function: _Binary) -> _Binary:
    return lambda a, b: function(ops.cast(a, BOOL), ops.cast(b, BOOL))


_FORMS: list[tuple[_Binary, tuple[str, ...], str | None]] = [
    # The function, its operators on two tensors, and its operator on a tensor and a number.
    (operator.add, ("broadcast_add",), "scalar_add"),
    (operator.sub, ("broadcast_sub",), None),
    (operator.mul, ("broadcast_mul", "scalar_mul_by_tensor"), "scalar_mul"),
    (operator.truediv, ("broadcast_div",), "scalar_div"),
    (operator.pow, ("broadcast_pow", "pow"), "scalar_pow"),
    (lambda a, b: b**a, (), "scalar_reverse_pow"),
    (_floor_divide, ("floordiv",), "scalar_floordiv"),
    (ops.fmod, ("broadcast_fmod",), "scalar_fmod"),
    (ops.atan2, ("atan2",), None),
    # With a NaN on either side, these two give their second operand.
    (lambda x, y: ops.where(x < y, x, y), ("broadcast_minimum", "elementwise_minimum"), None),
    (lambda x, y: ops.where(x > y, x, y), ("broadcast_maximum", "elementwise_maximum"), None),
    (ops.equal, ("broadcast_equal",), "scalar_logical_equal"),
    (ops.not_equal, ("broadcast_not_equal",), "scalar_logical_not_equal"),
    (operator.lt, ("broadcast_less",), "scalar_logical_less"),
    (operator.le, ("broadcast_less_equal",), "scalar_logical_less_equal"),
    (operator.gt, ("broadcast_greater",), "scalar_logical_greater"),
    (operator.ge, ("broadcast_greater_equal",), "scalar_logical_greater_equal"),
    (_logical(operator.and_), ("broadcast_logical_and",), "scalar_logical_and"),
    (_logical(operator.or_), ("broadcast_logical_or",), "scalar_logical_or"),
    (_logical(operator.xor), ("broadcast_logical_xor",), "scalar_logical_xor"),
]


def _of_tensors(function: _Binary, a: Value, b: Value) -> Value:
    """Booleans count as 0 and 1, as in C++."""
    if a.dtype != BOOL:
        return function(a, b)
    return ops.cast(function(ops.cast(a, INT32), ops.cast(b, INT32)), BOOL)


def _with_number(function: _Binary, x: Value, **number: Any) -> Value:
    return _of_tensors(function, x, operand(number, x.dtype))


for _function, _on_tensors, _on_number in _FORMS:
    converters.add(*_on_tensors)(functools.partial(_of_tensors, _function))
    if _on_number:
        converters.add(_on_number)(functools.partial(_with_number, _function))


@converters.add("add_n")
def add_n(first: Value, *others: Value) -> Value:
    return functools.reduce(functools.partial(_of_tensors, operator.add), others, first)


@converters.add("bias_add")
def bias_add(x: Value, bias: Value, *, axis: int) -> Value:
    later = x.rank - 1 - ops.normalize_axis(axis, x.rank)
    return x + ops.reshape(bias, [x.shape[axis], *[1] * later])


@converters.add("clip_by_scalar", "clip_by_scalar_min", "clip_by_scalar_max")
def clip(
    x: Value,
    *,
    floating_min: float | None = None,
    floating_max: float | None = None,
    integral_min: Dim = 0,
    integral_max: Dim = 0,
) -> Value:
    low, high = (
        None if floating is None else scalar_for(x.dtype, floating, integral)
        for floating, integral in ((floating_min, integral_min), (floating_max, integral_max))
    )
    return ops.clip(x, low, high)


@converters.add("cast", ignores=["pin_memory"])
def cast(x: Value, *, dtype: int) -> Value:
    return ops.cast(x, element_type(dtype))


@converters.add("where")
def where(condition: Value, x: Value, y: Value) -> Value:
    return ops.where(ops.cast(condition, BOOL), x, y)


@converters.add("where_scalar_x")
def where_scalar_x(condition: Value, y: Value, **number: Any) -> Value:
    return where(condition, operand(number, y.dtype), y)


@converters.add("where_scalar_y")
def where_scalar_y(condition: Value, x: Value, **number: Any) -> Value:
    return where(condition, x, operand(number, x.dtype))


@converters.add("where_scalar_xy")
def where_scalar_xy(condition: Value, **numbers: Any) -> Value:
    x, y = operands(numbers, "x_", "y_")
    dtype = BOOL if isinstance(x, bool) else FLOAT32 if isinstance(x, float) else INT64
    return where(condition, scalar(x, dtype), scalar(y, dtype))


@converters.add("masked_fill")
def masked_fill(x: Value, mask: Value, **number: Any) -> Value:
    return where_scalar_x(mask, x, **number)
