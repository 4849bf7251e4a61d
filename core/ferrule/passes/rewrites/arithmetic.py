"""Clean-up of arithmetic. What holds for real numbers but not for floats is left alone."""

from __future__ import annotations

import math

from ferrule import ops
from ferrule.ir import BOOL, FLOAT32, FLOAT64, DType, Kind, Value, finite_range, kind
from ferrule.ir.dtypes import is_half, rounds_at_each_op
from ferrule.ops.basic.casting import Cast
from ferrule.ops.basic.elementwise import Elementwise, Where
from ferrule.passes.patterns import capture, node
from ferrule.passes.rewriter import Rewrites, guard
from ferrule.passes.rewrites.queries import fill_of, filled, op_of

rewrites = Rewrites()

_X = capture("x")
_EXACT_INTEGERS = {FLOAT32: 2**24, FLOAT64: 2**53}


@rewrites.add(node(("multiply", "divide", "power"), _X, filled(1)))
def neutral_one(root: Value, x: Value) -> Value:
    """`x * 1`, `x / 1` and `x ** 1`."""
    return ops.broadcast_to(x, root.shape)


@rewrites.add(node(("add", "subtract"), _X, filled(0, "zero")))
def neutral_zero(root: Value, x: Value, zero: Value) -> Value:
    """`x - 0.0` and `x + -0.0`. `x + 0.0` stays: it turns -0.0 into 0.0, which `1 / x` shows."""
    fill, adds = fill_of(zero), op_of(root, Elementwise).function == "add"
    assert fill is not None
    is_negative = math.copysign(1, fill) < 0
    guard(kind(x.dtype) is not Kind.FLOAT or is_negative == adds, "it changes the sign of -0.0")
    return ops.broadcast_to(x, root.shape)


@rewrites.add(node("power", _X, filled(2)))
def square(root: Value, x: Value) -> Value:
    """`x ** 2` is `x * x`."""
    return ops.broadcast_to(x * x, root.shape)


@rewrites.add(node("power", _X, filled(3)))
def cube(root: Value, x: Value) -> Value:
    """`x ** 3` is `x * x * x`, with one more rounding."""
    guard(not rounds_at_each_op(x.dtype), "the square would be rounded to a narrow type")
    return ops.broadcast_to(x * x * x, root.shape)


@rewrites.add(node(Cast, node(Cast, _X, name="between", shared=True)))
def cast_of_cast(root: Value, between: Value, x: Value) -> Value:
    """Skip a cast that keeps every value."""
    first, second = op_of(between, Cast), op_of(root, Cast)
    stays_wide = first.implicit and is_half(first.dtype) and x.dtype == FLOAT32
    guard(stays_wide or _holds(first.dtype, x.dtype), "the first cast loses something")
    via_float = kind(x.dtype) in Kind.INTEGER and kind(between.dtype) is Kind.FLOAT
    guard(root.dtype == x.dtype or not via_float, "a float saturates where an integer wraps")
    if root.dtype != x.dtype:
        return ops.apply(second, x)
    guard(second.implicit or not is_half(x.dtype), "it rounds what may be held in float32")
    return x


def _holds(wide: DType, narrow: DType) -> bool:
    """Whether every value of `narrow` is known to be one of `wide`."""
    if kind(narrow) is Kind.FLOAT:
        return wide in _EXACT_INTEGERS and wide.itemsize > narrow.itemsize
    if narrow != BOOL and kind(narrow) not in Kind.INTEGER:
        return False
    low, high = finite_range(narrow)
    if kind(wide) in Kind.INTEGER:
        least, greatest = finite_range(wide)
        return least <= low and high <= greatest
    return max(-low, high) <= _EXACT_INTEGERS.get(wide, 0)


@rewrites.add(node(Where, filled(True), _X, capture()) | node(Where, filled(False), capture(), _X))
def decided_where(root: Value, x: Value) -> Value:
    """A `where` whose condition is the same everywhere."""
    return ops.broadcast_to(x, root.shape)
