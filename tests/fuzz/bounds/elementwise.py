"""Bounds for the ops that compute each element on its own: the function at its operands' ends."""

import functools
import itertools

import numpy as np

from ferrule.ir import BOOL, Kind, finite_range, kind
from ferrule.ir.dtypes import epsilon_of
from ferrule.ops.basic.functions import FUNCTIONS
from fuzz.bounds.ball import distance, is_float, may_overflow, opened, rounding

NEVER_ROUND = {"negative", "abs", "sign", "floor", "ceil", "round", "minimum", "maximum"}
CORRECTLY_ROUNDED = {"add", "subtract", "multiply", "divide", "sqrt"}
DIVISIONS = {"divide", "floor_divide", "mod", "fmod"}
KEEP_SIGNS_OF_ZEROS = {"negative", "abs", "floor", "ceil", "round", *CORRECTLY_ROUNDED}
_MONOTONIC_IN_INTEGERS = {"add", "subtract", "multiply", "less", "less_equal", *NEVER_ROUND}

# These two follow docs/limits.md, in units of the type's epsilon.
_FUNCTION_ROUNDINGS = 6
_ABSOLUTE_ERROR = {"sigmoid", "gelu", "gelu_tanh", "erfc"}


def elementwise(op, result, *operands, foreign=False):
    """A `foreign` implementation may fuse a multiply with an add, and approximate coarsely."""
    name, dtype = op.function, operands[0].center.dtype
    is_inexact = functools.reduce(np.logical_or, [x.radius != 0 for x in operands])
    is_open = functools.reduce(np.logical_or, [np.isnan(x.radius) for x in operands])
    if name in ("equal", "not_equal"):
        return _equality(*operands, is_inexact, is_open)
    if not is_float(dtype):
        return _integers(name, result, operands, is_inexact, is_open)
    center, spread = _spread(FUNCTIONS[name].reference, operands)
    spread = opened(spread, is_open | _passes_a_break(name, *operands))
    if name in NEVER_ROUND or FUNCTIONS[name].compares:
        return spread
    magnitude = np.where(np.isfinite(center), np.abs(center) + spread, 0)
    if name in CORRECTLY_ROUNDED | DIVISIONS:
        error = np.where(is_inexact | foreign, rounding(dtype, magnitude, 2), 0)
        if foreign and name == "multiply":  # an interpolation's weight has its coordinate's error
            error = error + rounding(dtype, np.maximum(*(x.magnitude for x in operands)), 32)
    else:
        roundings = _FUNCTION_ROUNDINGS * (4 if foreign else 1)
        # A softmax may scale its exponent first, and so round it.
        error = rounding(dtype, magnitude, roundings + (name == "exp") * operands[0].magnitude)
        if name in _ABSOLUTE_ERROR or foreign:
            error = error + epsilon_of(dtype) * (4 if foreign else 1)
    return opened(spread + error, may_overflow(dtype, magnitude))


def _spread(function, operands):
    """The function at the centers, and how far from that it is at any corner."""
    center = np.asarray(function(*(x.wide for x in operands)), np.float64)
    spread = np.zeros(center.shape)
    if not all(x.is_exact for x in operands):
        for corner in itertools.product(*([x.wide] if x.is_exact else x.ends for x in operands)):
            spread = np.maximum(spread, distance(np.asarray(function(*corner), float), center))
    return center, spread


def _passes_a_break(name, a, b=None):
    """Where a pole, a jump or a whole wave may lie between the corners."""
    match name:
        case "divide" | "floor_divide":
            return b.may_change_sign
        case "mod" | "fmod":
            quotient = np.floor_divide if name == "mod" else lambda x, y: np.trunc(x / y)
            return b.may_change_sign | (_spread(quotient, [a, b])[1] != 0)
        case "power":
            has_pole = a.may_change_sign & ~(b.ends[0] > 0)
            return has_pole | ((a.ends[0] < 0) & (b.radius > 0))
        case "atan2":
            return a.may_change_sign | ((a.wide == 0) & b.may_change_sign)
        case "tan":
            return (a.radius > 0.5) | (np.tan(a.ends[0]) > np.tan(a.ends[1]))
        case "sin" | "cos" | "gelu" | "gelu_tanh":
            return (a.radius > 0.25) & ((np.abs(a.wide) < a.radius + 8) | (name in ("sin", "cos")))
        case "asin" | "acos" | "atanh":
            return a.radius > 1
    return False


def _equality(a, b, is_inexact, is_open):
    if a is b or not is_inexact.any() or kind(a.center.dtype) not in Kind.REAL | Kind.BOOL:
        return opened(0, is_open if a is b else is_inexact)
    return opened(0, is_open | (is_inexact & (np.abs(a.wide - b.wide) <= a.radius + b.radius)))


def _integers(name, result, operands, is_inexact, is_open):
    if name in DIVISIONS and kind(result.dtype) is not Kind.COMPLEX:
        operands[1].insist()  # it could be zero
    if not is_inexact.any() or name not in _MONOTONIC_IN_INTEGERS:
        return opened(0, is_inexact)
    center, spread = _spread(FUNCTIONS[name].reference, operands)
    return np.where(is_inexact, opened(spread, is_open | may_wrap(result.dtype, center, spread)), 0)


def may_wrap(dtype, center, spread):
    low, high = finite_range(dtype)
    is_inside = (center - spread >= max(low, -(2**52))) & (center + spread <= min(high, 2**52))
    return ~is_inside & (dtype != BOOL)


def where(_op, _result, condition, if_true, if_false):
    chosen = np.where(condition.center, if_true.radius, if_false.radius)
    return opened(chosen, condition.radius != 0)


def cast(op, result, x, *, foreign=False):
    if foreign and is_float(x.center.dtype) and kind(op.dtype) in Kind.INTEGER:
        return opened(cast(op, result, x), may_wrap(op.dtype, x.wide, 0))
    if x.is_exact or Kind.COMPLEX in (kind(op.dtype), kind(x.center.dtype)):
        return opened(0, x.radius != 0)
    if op.dtype == BOOL:
        return opened(0, np.isnan(x.radius) | ((x.radius > 0) & x.may_change_sign))
    center, spread = _spread(op.reference if is_float(op.dtype) else np.trunc, [x])
    if not is_float(op.dtype):
        spread = opened(spread, may_wrap(result.dtype, center, spread))
    return np.where(x.radius != 0, opened(spread, np.isnan(x.radius)), 0)


def representation(_op, _result, x):
    """For ops that see an element's bits, with the sign of a zero and the payload of a NaN."""
    if not is_float(x.center.dtype):
        return opened(0, x.radius != 0)
    return opened(0, (x.radius != 0) | x.may_change_sign | np.isnan(x.wide))
