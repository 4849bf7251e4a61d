"""The functions that `Elementwise` applies: for each, its types and what it computes."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from ferrule.errors import InputError
from ferrule.frozen import frozen
from ferrule.ir import Array, Dim, Kind, dims, require
from ferrule.ops.basic.common import ANY_KIND

_NUMBER = Kind.REAL | Kind.COMPLEX
_ORDERED = Kind.REAL | Kind.BOOL
_BITS = Kind.INTEGER | Kind.BOOL


@frozen
class Function:
    """One elementwise function.

    Attributes:
        arity: How many operands it takes, all of one element type.
        kinds: The element types that it takes.
        reference: What it computes, on arrays.
        symbolic: The same on dims, if sizes can be computed with it.
        compares: Whether its result is boolean.
        commutes: Whether its operands may change places.
    """

    arity: int
    kinds: Kind
    reference: Callable[..., Any]
    symbolic: Callable[..., Dim] | None = None
    compares: bool = False
    commutes: bool = False


def _real(function: Callable[..., Any]) -> Function:
    return Function(1, Kind.FLOAT, function)


def _scalar(function: Callable[[float], float]) -> Callable[[Array], Array]:
    return np.vectorize(function, otypes=[np.float64])


def _dividing(function: Callable[[Array, Array], Any]) -> Callable[[Array, Array], Any]:
    def reference(a: Array, b: Array) -> Any:
        if b.dtype.kind in "iu" and np.broadcast(a, b).size and not b.all():
            raise InputError("an integer is divided by zero")
        return function(a, b)

    return reference


def _dividing_dims(function: Callable[[Dim, Dim], Dim]) -> Callable[[Dim, Dim], Dim]:
    def symbolic(a: Dim, b: Dim) -> Dim:
        require(dims.not_equal(b, 0), "the size {} is divided by zero", a)
        return function(a, b)

    return symbolic


def _divide(a: Array, b: Array) -> Any:
    return (a - np.fmod(a, b)) // b if a.dtype.kind in "iu" else a / b


def _power(a: Array, b: Array) -> Any:
    if a.dtype.kind == "f":
        # For a single exponent of 0.5 NumPy takes a square root, which differs at -0.0 and -inf.
        return np.power(np.where((b == 0.5) & ((a == 0) | np.isinf(a)), np.abs(a), a), b)
    if a.dtype.kind != "i":
        return np.power(a, b)
    # 1 / a**n truncates to 0 unless a is 1 or -1, and then only the parity of n matters.
    return np.where(
        b < 0, np.where(np.abs(a) == 1, np.power(a, b & 1), 0), np.power(a, np.maximum(b, 0))
    )


def _shift(function: Callable[[Array, Array], Any]) -> Callable[[Array, Array], Any]:
    def reference(a: Array, b: Array) -> Any:
        last = np.array(8 * a.dtype.itemsize - 1, a.dtype)
        all_out = function(function(a, last), np.ones((), a.dtype))
        return np.where((b < 0) | (b > last), all_out, function(a, np.clip(b, 0, last)))

    return reference


def _sigmoid(x: Array) -> Any:
    return 1 / (1 + np.exp(-x))


def _gelu(x: Array) -> Any:
    return 0.5 * x * _scalar(math.erfc)(-x / math.sqrt(2))


def _gelu_tanh(x: Array) -> Any:
    return x * _sigmoid(2 * math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))


FUNCTIONS: dict[str, Function] = {
    "negative": Function(1, _NUMBER, np.negative, operator.neg),
    "abs": Function(1, Kind.REAL, np.abs, lambda a: dims.maximum(a, -a)),
    "sign": Function(1, Kind.REAL, np.sign, lambda a: dims.clamp(a, -1, 1)),
    "floor": _real(np.floor),
    "ceil": _real(np.ceil),
    "round": _real(np.rint),
    "sqrt": _real(np.sqrt),
    "exp": _real(np.exp),
    "expm1": _real(np.expm1),
    "log": _real(np.log),
    "log1p": _real(np.log1p),
    "sin": _real(np.sin),
    "cos": _real(np.cos),
    "tan": _real(np.tan),
    "asin": _real(np.arcsin),
    "acos": _real(np.arccos),
    "atan": _real(np.arctan),
    "sinh": _real(np.sinh),
    "cosh": _real(np.cosh),
    "tanh": _real(np.tanh),
    "asinh": _real(np.arcsinh),
    "acosh": _real(np.arccosh),
    "atanh": _real(np.arctanh),
    "erf": _real(_scalar(math.erf)),
    "erfc": _real(_scalar(math.erfc)),
    "sigmoid": _real(_sigmoid),
    "gelu": _real(_gelu),
    "gelu_tanh": _real(_gelu_tanh),
    "add": Function(2, _NUMBER, np.add, operator.add, commutes=True),
    "subtract": Function(2, _NUMBER, np.subtract, operator.sub),
    "multiply": Function(2, _NUMBER, np.multiply, operator.mul, commutes=True),
    "divide": Function(2, _NUMBER, _dividing(_divide), _dividing_dims(dims.truncdiv)),
    "floor_divide": Function(
        2, Kind.REAL, _dividing(np.floor_divide), _dividing_dims(operator.floordiv)
    ),
    "mod": Function(2, Kind.REAL, _dividing(np.mod), _dividing_dims(operator.mod)),
    "fmod": Function(
        2, Kind.REAL, _dividing(np.fmod), _dividing_dims(lambda a, b: a - b * dims.truncdiv(a, b))
    ),
    "power": Function(2, Kind.REAL, _power),
    "atan2": Function(2, Kind.FLOAT, np.arctan2),
    "minimum": Function(2, _ORDERED, np.minimum, dims.minimum, commutes=True),
    "maximum": Function(2, _ORDERED, np.maximum, dims.maximum, commutes=True),
    "bitwise_not": Function(1, _BITS, np.invert),
    "bitwise_and": Function(2, _BITS, np.bitwise_and, commutes=True),
    "bitwise_or": Function(2, _BITS, np.bitwise_or, commutes=True),
    "bitwise_xor": Function(2, _BITS, np.bitwise_xor, commutes=True),
    "shift_left": Function(2, Kind.INTEGER, _shift(np.left_shift)),
    "shift_right": Function(2, Kind.INTEGER, _shift(np.right_shift)),
    "equal": Function(2, ANY_KIND, np.equal, dims.equal, compares=True, commutes=True),
    "not_equal": Function(2, ANY_KIND, np.not_equal, dims.not_equal, compares=True, commutes=True),
    "less": Function(2, _ORDERED, np.less, dims.less, compares=True),
    "less_equal": Function(2, _ORDERED, np.less_equal, dims.less_equal, compares=True),
}
