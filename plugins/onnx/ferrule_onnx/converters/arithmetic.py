"""Arithmetic, comparison, logic and the elementary functions."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable

import numpy as np

from ferrule import ModelError, ops
from ferrule.frontend import ConverterMap, choose
from ferrule.ir import (
    BOOL,
    FLOAT32,
    FLOAT64,
    INT64,
    DType,
    Kind,
    Value,
    finite_range,
    kind,
    widened,
)
from ferrule_onnx.operands import IN_PLACE_HINT

converters = ConverterMap()

_FLOAT32_MAX = finite_range(FLOAT32)[1]

_UNARY: dict[str, tuple[int, Callable[[Value], Value]]] = {
    "Abs": (1, operator.abs),
    "Acos": (7, ops.acos),
    "Acosh": (9, ops.acosh),
    "Asin": (7, ops.asin),
    "Asinh": (9, ops.asinh),
    "Atan": (7, ops.atan),
    "Atanh": (9, ops.atanh),
    "BitwiseNot": (18, operator.invert),
    "Ceil": (1, ops.ceil),
    "Cos": (7, ops.cos),
    "Cosh": (9, ops.cosh),
    "Exp": (1, ops.exp),
    "Expm1": (29, ops.expm1),
    "Floor": (1, ops.floor),
    "IsNaN": (9, ops.is_nan),
    "Log": (1, ops.log),
    "Log1p": (29, ops.log1p),
    "Neg": (1, operator.neg),
    "Not": (1, operator.invert),
    "Reciprocal": (1, lambda x: 1 / x),
    "Round": (11, ops.round_even),
    "Sign": (9, ops.sign),
    "Sin": (7, ops.sin),
    "Sinh": (9, ops.sinh),
    "Sqrt": (1, ops.sqrt),
    "Tan": (7, ops.tan),
    "Tanh": (1, ops.tanh),
}


def _power(base: Value, exponent: Value) -> Value:
    dtype = _power_dtype(base, exponent)
    return ops.cast(ops.cast(base, dtype) ** ops.cast(exponent, dtype), base.dtype)


def _power_dtype(base: Value, exponent: Value) -> DType:
    """A type that holds both operands. Rounding an exponent could change its parity."""
    if base.dtype == exponent.dtype or _holds(base.dtype, exponent):
        return base.dtype
    if kind(base.dtype) in Kind.INTEGER and kind(exponent.dtype) in Kind.INTEGER:
        return INT64
    return FLOAT32 if widened(base.dtype) == widened(exponent.dtype) == FLOAT32 else FLOAT64


def _holds(dtype: DType, x: Value) -> bool:
    """Whether `x` is a constant that floats of `dtype` represent exactly."""
    if kind(dtype) is not Kind.FLOAT or x.constant is None:
        return False
    exact = x.constant.astype(FLOAT64)
    with np.errstate(over="ignore"):
        return np.array_equal(exact, exact.astype(dtype).astype(FLOAT64))


_BINARY: dict[str, tuple[int, Callable[[Value, Value], Value]]] = {
    "Add": (1, operator.add),
    "And": (1, operator.and_),
    "BitwiseAnd": (18, operator.and_),
    "BitwiseOr": (18, operator.or_),
    "BitwiseXor": (18, operator.xor),
    "Div": (1, operator.truediv),
    "Equal": (1, ops.equal),
    "Greater": (1, operator.gt),
    "GreaterOrEqual": (12, operator.ge),
    "Less": (1, operator.lt),
    "LessOrEqual": (12, operator.le),
    "Mul": (1, operator.mul),
    "Or": (1, operator.or_),
    "Pow": (1, _power),
    "Sub": (1, operator.sub),
    "Xor": (1, operator.xor),
}


def _add_unary(op_type: str, since: int, function: Callable[[Value], Value]) -> None:
    @converters.add(op_type, since=since, ignores=IN_PLACE_HINT)
    def unary(x: Value) -> Value:
        return function(x)


def _add_binary(op_type: str, since: int, function: Callable[[Value, Value], Value]) -> None:
    @converters.add(op_type, since=max(since, 7))
    def binary(a: Value, b: Value) -> Value:
        return function(a, b)

    def aligned(a: Value, b: Value, *, broadcast: int = 0, axis: int | None = None) -> Value:
        """Before opset 7 only `b` broadcasts, and `axis` says where its shape begins."""
        if broadcast and axis is not None:
            trailing = a.rank - ops.normalize_axis(axis, a.rank) - b.rank
            b = ops.reshape(b, [*b.shape, *[1] * trailing])
        return function(a, ops.broadcast_to(b, a.shape))

    if since < 7:
        converters.add(op_type, since=since, ignores=IN_PLACE_HINT)(aligned)


for _op_type, _unary in _UNARY.items():
    _add_unary(_op_type, *_unary)
for _op_type, _binary in _BINARY.items():
    _add_binary(_op_type, *_binary)


@converters.add("Erf", since=9)
def erf(x: Value) -> Value:
    real = x if kind(x.dtype) is Kind.FLOAT else ops.cast(x, FLOAT64)
    return ops.cast(ops.erf(real), x.dtype)


@converters.add("Mod", since=10)
def mod(a: Value, b: Value, *, fmod: int = 0) -> Value:
    return ops.fmod(a, b) if choose("fmod", str(fmod), {"0": False, "1": True}) else a % b


@converters.add("BitShift", since=11)
def bit_shift(x: Value, amount: Value, *, direction: str) -> Value:
    leftward = choose("direction", direction, {"LEFT": True, "RIGHT": False})
    return x << amount if leftward else x >> amount


@converters.add("Min", since=1, ignores=IN_PLACE_HINT)
def minimum(first: Value, *others: Value) -> Value:
    return functools.reduce(ops.minimum, others, first)


@converters.add("Max", since=1, ignores=IN_PLACE_HINT)
def maximum(first: Value, *others: Value) -> Value:
    return functools.reduce(ops.maximum, others, first)


@converters.add("Sum", since=1, ignores=IN_PLACE_HINT)
def total(first: Value, *others: Value) -> Value:
    return ops.cast(_wide_sum(first, *others), first.dtype)


@converters.add("Mean", since=1, ignores=IN_PLACE_HINT)
def mean(first: Value, *others: Value) -> Value:
    return ops.cast(_wide_sum(first, *others) / (1 + len(others)), first.dtype)


def _wide_sum(*terms: Value) -> Value:
    return functools.reduce(operator.add, map(ops.widen, terms))


@converters.add("Clip", since=1, ignores=IN_PLACE_HINT)
def clip_to_attributes(
    x: Value,
    *,
    min: float = -_FLOAT32_MAX,  # noqa: A002
    max: float = _FLOAT32_MAX,  # noqa: A002
) -> Value:
    return ops.clip(x, min, max)


@converters.add("Clip", since=11)
def clip(x: Value, low: Value | None = None, high: Value | None = None) -> Value:
    # A bound that is left out is the type's own, which only an infinity passes.
    least, greatest = finite_range(x.dtype) if kind(x.dtype) is Kind.FLOAT else (None, None)
    return ops.clip(
        x,
        least if low is None else ops.reshape(low, []),
        greatest if high is None else ops.reshape(high, []),
    )


@converters.add("Where", since=9)
def where(condition: Value, if_true: Value, if_false: Value) -> Value:
    return ops.where(condition, if_true, if_false)


@converters.add("IsInf", since=10)
def is_inf(x: Value, *, detect_negative: int = 1, detect_positive: int = 1) -> Value:
    if kind(x.dtype) is not Kind.FLOAT:
        raise ModelError(f"only floats can be infinite, not {x.type}")
    wide = ops.widen(x)  # some narrow types have no infinity to compare with
    if detect_negative and detect_positive:
        return ops.is_inf(x)
    if detect_negative or detect_positive:
        return ops.equal(wide, math.inf if detect_positive else -math.inf)
    return ops.full(x.shape, False, BOOL)
