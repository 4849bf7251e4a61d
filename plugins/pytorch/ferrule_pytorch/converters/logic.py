"""Comparisons, logic, operations on bits, and choosing by a mask."""

from __future__ import annotations

import operator
from collections.abc import Callable

from ferrule import ops
from ferrule.frontend import Context, ConverterMap
from ferrule.ir import BOOL, Operand, Value
from ferrule_pytorch.semantics.promotion import (
    common_type,
    converted,
    overloads,
    promoting,
    result_type,
)

converters = ConverterMap()

_Binary = Callable[[Value, Value], Value]


def _comparing(compare: _Binary) -> Callable[[Operand, Operand], Value]:
    def converter(a: Operand, b: Operand) -> Value:
        dtype = common_type(a, b)
        return compare(converted(a, dtype), converted(b, dtype))

    return converter


_COMPARISONS: dict[str, Callable[..., Value]] = {
    "eq": ops.equal,
    "ne": ops.not_equal,
    "lt": operator.lt,
    "le": operator.le,
    "gt": operator.gt,
    "ge": operator.ge,
}
for _name, _function in _COMPARISONS.items():
    converters.add(*overloads(_name), f"prims::{_name}")(_comparing(_function))


def _logical(combine: _Binary) -> _Binary:
    return lambda a, b: combine(ops.cast(a, BOOL), ops.cast(b, BOOL))


_EITHER_SCALAR = "Tensor Scalar Scalar_Tensor"
for _name, _function in {"and": operator.and_, "or": operator.or_, "xor": operator.xor}.items():
    converters.add(f"aten::logical_{_name}")(_logical(_function))
    converters.add(*overloads(f"bitwise_{_name}", _EITHER_SCALAR), f"prims::bitwise_{_name}")(
        promoting(_function, 2)
    )

_SHIFTS = "Tensor Tensor_Scalar Scalar_Tensor"
converters.add(
    *overloads("bitwise_left_shift", _SHIFTS), *overloads("__lshift__"), "prims::shift_left"
)(promoting(operator.lshift, 2))
converters.add(
    *overloads("bitwise_right_shift", _SHIFTS),
    *overloads("__rshift__"),
    "prims::shift_right_arithmetic",
)(promoting(operator.rshift, 2))


@converters.add("aten::bitwise_not", "prims::bitwise_not")
def bitwise_not(x: Value) -> Value:
    return ~x


@converters.add("aten::logical_not")
def logical_not(x: Value) -> Value:
    return ~ops.cast(x, BOOL)


@converters.add("aten::where.self", "prims::where")
def where(condition: Value, if_true: Operand, if_false: Operand, *, context: Context) -> Value:
    dtype = result_type(context)
    return ops.where(
        ops.cast(condition, BOOL), converted(if_true, dtype), converted(if_false, dtype)
    )


@converters.add(*overloads("masked_fill"))
def masked_fill(x: Value, mask: Value, fill: Operand) -> Value:
    return ops.where(mask, converted(fill, x.dtype), x)
