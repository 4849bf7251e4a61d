"""Elementwise arithmetic and the elementary functions."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence

from ferrule import ops
from ferrule.frontend import ConverterMap
from ferrule.ir import STRING, Kind, Value, kind
from ferrule_tensorflow.operands import is_float, require_shape
from ferrule_tensorflow.text import JoinStrings

converters = ConverterMap()


def _rounded(x: Value) -> Value:
    return ops.round_even(x) if is_float(x) else x


def _inverse_root(x: Value) -> Value:
    return ops.cast(1 / ops.sqrt(ops.widen(x)), x.dtype)


_SAME_IN_FERRULE = """
    Sign Floor Ceil Sqrt Expm1 Log Log1p Erf Erfc Sigmoid
    Sin Cos Tan Asin Acos Atan Atan2 Sinh Cosh Tanh Asinh Acosh Atanh Minimum Maximum
"""
_FORMULAS: dict[str, Callable[..., Value]] = {
    **{name: getattr(ops, name.lower()) for name in _SAME_IN_FERRULE.split()},
    "Abs": operator.abs,
    "Neg": operator.neg,
    "Round Rint": _rounded,
    "Rsqrt": _inverse_root,
    "Square": lambda x: x * x,
    "Reciprocal Inv": lambda x: 1 / x,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Div RealDiv": operator.truediv,
    "Mod TruncateMod": ops.fmod,
    "FloorMod": operator.mod,
    "Pow": operator.pow,
    "DivNoNan": lambda x, y: ops.where(ops.equal(y, 0), 0, x / y),
    "MulNoNan": lambda x, y: ops.where(ops.equal(y, 0), 0, x * y),
    "Xdivy": lambda x, y: ops.where(ops.equal(x, 0), 0, x / y),
    "Xlogy": lambda x, y: ops.where(ops.equal(x, 0), 0, x * ops.log(y)),
    "Xlog1py": lambda x, y: ops.where(ops.equal(x, 0), 0, x * ops.log1p(y)),
}
for _names, _formula in _FORMULAS.items():
    converters.add(*_names.split())(_formula)


@converters.add("Exp")
def exp(x: Value) -> Value:
    """`tf.signal.dct`, and so every MFCC, takes that of a complex number."""
    if kind(x.dtype) is not Kind.COMPLEX:
        return ops.exp(x)
    real, angle = ops.complex_parts(x)
    length = ops.exp(real)
    imaginary = ops.where(ops.equal(angle, 0), angle, length * ops.sin(angle))
    return ops.complex_from(length * ops.cos(angle), imaginary)


@converters.add("Add", "AddV2")
def add(x: Value, y: Value) -> Value:
    return ops.apply(JoinStrings(""), x, y) if x.dtype == STRING else x + y


@converters.add("AddN", "AccumulateNV2", ignores=["shape"])
def add_all(terms: Sequence[Value]) -> Value:
    for term in terms[1:]:
        require_shape(term, terms[0].shape, "terms")
    return functools.reduce(operator.add, terms)


@converters.add("FloorDiv")
def floor_divide(x: Value, y: Value) -> Value:
    """The quotient of floats is rounded first, so `1 // 0.1` is 10 where Python has 9."""
    return ops.floor(x / y) if is_float(x) else x // y


@converters.add("TruncateDiv")
def truncate_divide(x: Value, y: Value) -> Value:
    return ops.trunc(x / y)


@converters.add("SquaredDifference")
def squared_difference(x: Value, y: Value) -> Value:
    difference = x - y
    return difference * difference


@converters.add("ClipByValue")
def clip_by_value(x: Value, low: Value, high: Value) -> Value:
    return ops.maximum(ops.minimum(x, high), low)
