"""Changes of element type."""

from __future__ import annotations

import math

import numpy as np

from ferrule import ModelError, ops
from ferrule.frontend import ConverterMap, choose
from ferrule.ir import (
    FLOAT32,
    FLOAT64,
    INT32,
    INT64,
    STRING,
    DType,
    Kind,
    Value,
    finite_range,
    kind,
)
from ferrule_onnx.tensors import element_type

converters = ConverterMap()

_UNSIGNED_ZERO_FLOAT8 = ("float8_e4m3fnuz", "float8_e5m2fnuz")
_FLOAT8 = ("float8_e4m3fn", "float8_e5m2", *_UNSIGNED_ZERO_FLOAT8)
_POWER_OF_TWO = "float8_e8m0fnu"
_SUB_BYTE_WIDTHS = {
    "int2": 2,
    "uint2": 2,
    "int4": 4,
    "uint4": 4,
    "float4_e2m1fn": 4,
    "float6_e2m3fn": 6,
    "float6_e3m2fn": 6,
}

_FRACTION_BITS, _FLOAT64_BIAS = 52, 1023
_POWER_BIAS, _POWER_NAN = 127, 255
_CARRY_INTO_EXPONENT = {
    "down": 0,
    "nearest": 2 ** (_FRACTION_BITS - 1),
    "up": 2**_FRACTION_BITS - 1,
}


@converters.add("Cast", since=6)
def early_cast(x: Value, *, to: int, saturate: int = 1) -> Value:
    return _convert_early(x, element_type(to), saturate)


@converters.add("CastLike", since=15)
def early_cast_like(x: Value, like: Value, *, saturate: int = 1) -> Value:
    return _convert_early(x, like.dtype, saturate)


@converters.add("Cast", since=24)
def cast(x: Value, *, to: int, saturate: int = 1, round_mode: str = "up") -> Value:
    return _convert(x, element_type(to), saturate, round_mode)


@converters.add("CastLike", since=24)
def cast_like(x: Value, like: Value, *, saturate: int = 1, round_mode: str = "up") -> Value:
    return _convert(x, like.dtype, saturate, round_mode)


@converters.add("BitCast", since=26)
def bit_cast(x: Value, *, to: int) -> Value:
    dtype = element_type(to)
    if _width(x.dtype) != _width(dtype):
        raise ModelError(f"{x.dtype} and {dtype} differ in width")
    return ops.bitcast(x, dtype)


def _width(dtype: DType) -> int:
    return _SUB_BYTE_WIDTHS.get(dtype.name, 8 * dtype.itemsize)


def _convert_early(x: Value, dtype: DType, saturate: int) -> Value:
    """Before opset 24 an infinity does not saturate in the types without a negative zero."""
    if saturate and dtype.name in _UNSIGNED_ZERO_FLOAT8 and x.dtype != dtype:
        real = _as_float(x)
        x = ops.where(abs(real) < math.inf, real, math.nan)
    return _convert(x, dtype, saturate, "up")


def _convert(x: Value, dtype: DType, saturate: int, round_mode: str) -> Value:
    if dtype == STRING:
        return x if x.dtype == STRING else ops.format_numbers(x)
    if dtype.name == _POWER_OF_TWO:
        return ops.bitcast(_exponent_codes(x, saturate, round_mode), dtype)
    if dtype.name in _FLOAT8 and saturate:
        x = ops.clip(_as_float(x), *finite_range(dtype))
    if _width(dtype) < 8 and kind(dtype) in Kind.INTEGER and kind(x.dtype) is Kind.FLOAT:
        x = _zero_outside(ops.cast(x, INT32), dtype)
    return ops.parse_numbers(x, dtype) if x.dtype == STRING else ops.cast(x, dtype)


def _zero_outside(whole: Value, dtype: DType) -> Value:
    """The standard leaves floats beyond a sub-byte integer's range open; its reference gives 0."""
    low, high = finite_range(dtype)
    return ops.where((whole >= low) & (whole <= high), whole, 0)


def _as_float(x: Value) -> Value:
    if x.dtype == STRING:
        return ops.parse_numbers(x, FLOAT64)
    return ops.cast(x, FLOAT64 if x.dtype.itemsize == 8 else FLOAT32)


def _exponent_codes(x: Value, saturate: int, round_mode: str) -> Value:
    """The biased exponents of the powers of two that `x` rounds to, as bytes."""
    magnitude = abs(ops.cast(_as_float(x), FLOAT64))
    least, greatest = 2.0**-_POWER_BIAS, 2.0**_POWER_BIAS
    if saturate:
        magnitude = ops.clip(magnitude, least, greatest)
    carry = choose("round_mode", round_mode, _CARRY_INTO_EXPONENT)
    exponent = ((ops.bitcast(magnitude, INT64) + carry) >> _FRACTION_BITS) - _FLOAT64_BIAS
    in_range = (magnitude >= least) & (magnitude <= greatest)
    return ops.cast(ops.where(in_range, exponent + _POWER_BIAS, _POWER_NAN), np.uint8)
