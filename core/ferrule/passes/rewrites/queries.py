"""What the rewrites ask about values."""

from __future__ import annotations

from typing import TypeVar

import numpy as np

from ferrule.ir import FLOAT32, FLOAT64, Array, Kind, Op, Value, kind
from ferrule.ops.basic.functions import FUNCTIONS
from ferrule.ops.basic.movement import Broadcast, Transpose
from ferrule.passes.folding import MAX_GROWTH
from ferrule.passes.patterns import Pattern, produced_by
from ferrule.passes.rewriter import DeclinedError, guard

_O = TypeVar("_O", bound=Op)
_FILLABLE = Kind.REAL | Kind.BOOL


def op_of(value: Value, expected: type[_O]) -> _O:
    """The op that a pattern has found to produce `value`."""
    assert value.producer is not None
    assert isinstance(value.producer.op, expected)
    return value.producer.op


def operands_of(value: Value) -> tuple[Value, ...]:
    """The operands of the node that produces `value`; none if no node does."""
    return value.producer.inputs if value.producer else ()


def is_from(value: Value, op: type[Op]) -> bool:
    """Whether an op of this class produces `value`."""
    return value.producer is not None and isinstance(value.producer.op, op)


def array_of(value: Value) -> Array:
    """The elements of what a pattern has found to be a constant."""
    array = value.constant
    assert array is not None
    return array


def number_of(value: Value) -> float:
    """The element of what a pattern has found to be a real scalar."""
    return float(array_of(value).flat[0])


def fill_of(value: Value) -> float | None:
    """The one real number that a small constant, or a broadcast of one, holds throughout."""
    if is_from(value, Broadcast):
        (value,) = operands_of(value)
    if not value.is_constant or kind(value.dtype) not in _FILLABLE:
        return None
    array = array_of(value)
    if not 0 < array.size <= MAX_GROWTH:
        return None
    bits = array.tobytes()
    return number_of(value) if bits == bits[: array.itemsize] * array.size else None


def filled(number: float, name: str = "") -> Pattern:
    """A tensor that holds `number` throughout; 0 stands for either zero."""
    return produced_by([None, Broadcast], name, lambda value: fill_of(value) == number)


def order_with_channels_first(value: Value) -> tuple[int, ...]:
    """The permutation of a transpose, which must move the last axis to where channels are."""
    order = op_of(value, Transpose).permutation
    guard(order == (0, value.rank - 1, *range(1, value.rank - 1)), "it moves no channels first")
    return order


def varies_only_along(operand: Value, result: Value, axis: int) -> bool:
    """Whether `operand` broadcasts against `result` as one number for each index along `axis`."""
    places = enumerate(operand.shape, result.rank - operand.rank)
    return operand.rank <= result.rank and all(
        size == 1 or (place == axis and size == result.shape[axis]) for place, size in places
    )


def combine(function: str, a: Array, b: Array) -> Array:
    """Arithmetic on constants. It declines rather than make or lose a NaN, infinity or zero."""
    guard(a.dtype in (FLOAT32, FLOAT64), "it is not in float32 or float64")
    guard(np.isfinite(b).all(), "a constant is not finite")
    guard(np.broadcast(a, b).size <= max(a.size, b.size), "a constant would grow")
    try:
        with np.errstate(all="raise"):
            return np.asarray(FUNCTIONS[function].reference(a, b))
    except FloatingPointError as error:
        raise DeclinedError(str(error)) from None
