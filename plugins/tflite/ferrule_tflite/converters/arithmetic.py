"""Elementwise operators, activations and normalisation."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable

from ferrule import ops
from ferrule.frontend import ConverterMap
from ferrule.ir import FLOAT32, FLOAT64, Kind, Value, kind

converters = ConverterMap()

_LEAST_NORM = 1e-6

_UNARY: dict[str, Callable[..., Value]] = {
    "ABS": abs,
    "CEIL": ops.ceil,
    "COMPLEX_ABS": ops.magnitude,
    "COS": ops.cos,
    "ELU": ops.elu,
    "EXP": ops.exp,
    "FLOOR": ops.floor,
    "HARD_SWISH": ops.hard_swish,
    "IMAG": lambda x: ops.complex_parts(x)[1],
    "LOG": ops.log,
    "LOGICAL_NOT": operator.invert,
    "LOGISTIC": ops.sigmoid,
    "LOG_SOFTMAX": ops.log_softmax,
    "NEG": operator.neg,
    "REAL": lambda x: ops.complex_parts(x)[0],
    "RELU": ops.relu,
    "RELU6": lambda x: ops.clip(x, 0, 6),
    "RELU_N1_TO_1": lambda x: ops.clip(x, -1, 1),
    "RELU_0_TO_1": lambda x: ops.clip(x, 0, 1),
    "ROUND": ops.round_even,
    "RSQRT": lambda x: 1 / ops.sqrt(x),
    "SIGN": ops.sign,
    "SIN": ops.sin,
    "SQRT": ops.sqrt,
    "SQUARE": lambda x: x * x,
    "TANH": ops.tanh,
}

_BINARY: dict[str, Callable[..., Value]] = {
    "ADD STABLEHLO_ADD": operator.add,
    "ATAN2": ops.atan2,
    "BITWISE_XOR": operator.xor,
    "DIV": operator.truediv,
    "EQUAL": ops.equal,
    "FLOOR_MOD": operator.mod,
    "GREATER": operator.gt,
    "GREATER_EQUAL": operator.ge,
    "LESS": operator.lt,
    "LESS_EQUAL": operator.le,
    "LOGICAL_AND STABLEHLO_AND": operator.and_,
    "LOGICAL_OR": operator.or_,
    "MAXIMUM STABLEHLO_MAXIMUM": ops.maximum,
    "MINIMUM STABLEHLO_MINIMUM": ops.minimum,
    "MUL STABLEHLO_MULTIPLY": operator.mul,
    "NOT_EQUAL": ops.not_equal,
    "POW": operator.pow,
    "PRELU": ops.leaky_relu,
    "STABLEHLO_SHIFT_LEFT": operator.lshift,
    "SUB": operator.sub,
}

for _names, _function in (_UNARY | _BINARY).items():
    converters.add(*_names.split())(_function)
converters.add("SELECT_V2")(ops.where)


@converters.add("ADD_N")
def add_all(first: Value, *others: Value) -> Value:
    return functools.reduce(operator.add, others, first)


@converters.add("FLOOR_DIV")
def floor_divide(a: Value, b: Value) -> Value:
    """In float64, as LiteRT divides, where a quotient does not round up to a whole number."""
    if kind(a.dtype) is not Kind.FLOAT:
        return a // b
    return ops.cast(ops.floor(ops.cast(a, FLOAT64) / ops.cast(b, FLOAT64)), a.dtype)


@converters.add("RIGHT_SHIFT")
def shift_right(x: Value, count: Value) -> Value:
    return x >> ops.clip(count, 0, 8 * x.dtype.itemsize - 1)


@converters.add("SQUARED_DIFFERENCE")
def squared_difference(a: Value, b: Value) -> Value:
    difference = a - b
    return difference * difference


@converters.add("SELECT")
def where_by_row(condition: Value, if_true: Value, if_false: Value) -> Value:
    rows = ops.unsqueeze(condition, range(condition.rank, if_true.rank))
    return ops.where(rows, if_true, if_false)


@converters.add("LEAKY_RELU")
def leaky_relu(x: Value, *, alpha: float) -> Value:
    return ops.leaky_relu(x, alpha)


@converters.add("GELU")
def gelu(x: Value, *, approximate: bool) -> Value:
    return ops.gelu_tanh(x) if approximate else ops.gelu(x)


@converters.add("SOFTMAX")
def softmax(x: Value, *, beta: float) -> Value:
    return ops.softmax(x if beta == 1 else x * beta)


@converters.add("L2_NORMALIZATION")
def normalize(x: Value) -> Value:
    return x / ops.maximum(ops.sqrt(ops.reduce("sum", x * x, [-1], keepdims=True)), _LEAST_NORM)


@converters.add("BUCKETIZE")
def bucket_of(x: Value, *, boundaries: tuple[float, ...]) -> Value:
    values = x if kind(x.dtype) is Kind.FLOAT else ops.cast(x, FLOAT32)
    return ops.bisect(ops.constant(boundaries, values.dtype), values, lambda edge, y: ~(y < edge))


@converters.add("RFFT2D")
def real_fourier(x: Value, lengths: Value) -> Value:
    height, width = ops.to_dims(lengths, signed=False)
    rows = ops.fourier(ops.unsqueeze(x, [-1]), -2, width, onesided=True)
    return ops.complex_from_pairs(ops.fourier(rows, -3, height))
