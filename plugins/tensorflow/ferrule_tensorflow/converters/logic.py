"""Comparisons, logic, bits and choosing by a condition."""

from __future__ import annotations

import operator
from collections.abc import Callable

from ferrule import ops
from ferrule.frontend import ConverterMap
from ferrule.ir import Value
from ferrule_tensorflow.operands import require_shape

converters = ConverterMap()


def _shift_count(y: Value) -> Value:
    """TensorFlow limits a shift to the width of the type, less one."""
    return ops.clip(y, 0, 8 * y.dtype.itemsize - 1)


_FORMULAS: dict[str, Callable[..., Value]] = {
    "Less": operator.lt,
    "LessEqual": operator.le,
    "Greater": operator.gt,
    "GreaterEqual": operator.ge,
    "LogicalAnd BitwiseAnd": operator.and_,
    "LogicalOr BitwiseOr": operator.or_,
    "LogicalNot Invert": operator.invert,
    "BitwiseXor": operator.xor,
    "LeftShift": lambda x, y: x << _shift_count(y),
    "RightShift": lambda x, y: x >> _shift_count(y),
    "IsNan": ops.is_nan,
    "IsInf": ops.is_inf,
    "IsFinite": ops.is_finite,
    "SelectV2": ops.where,
}
for _names, _formula in _FORMULAS.items():
    converters.add(*_names.split())(_formula)


def _never_broadcast(x: Value, y: Value) -> bool:
    pairs = zip(reversed(x.shape), reversed(y.shape), strict=False)
    return any(
        isinstance(a, int) and isinstance(b, int) and a != b and 1 not in (a, b) for a, b in pairs
    )


@converters.add("Equal")
def equal(x: Value, y: Value, *, incompatible_shape_error: bool) -> Value:
    """Shapes that clash only in a run are an error all the same, since the rank is fixed."""
    differ = not incompatible_shape_error and _never_broadcast(x, y)
    return ops.constant(False) if differ else ops.equal(x, y)


@converters.add("NotEqual")
def not_equal(x: Value, y: Value, *, incompatible_shape_error: bool) -> Value:
    differ = not incompatible_shape_error and _never_broadcast(x, y)
    return ops.constant(True) if differ else ops.not_equal(x, y)


@converters.add("ApproximateEqual")
def approximate_equal(x: Value, y: Value, *, tolerance: float) -> Value:
    return abs(x - y) < tolerance


@converters.add("Select")
def select(condition: Value, if_true: Value, if_false: Value) -> Value:
    """A vector chooses whole rows, so it lines up with the first axis and not the last."""
    require_shape(if_false, if_true.shape, "second choice")
    require_shape(condition, if_true.shape[: condition.rank], "condition")
    rows = ops.unsqueeze(condition, range(condition.rank, if_true.rank))
    return ops.where(rows, if_true, if_false)
