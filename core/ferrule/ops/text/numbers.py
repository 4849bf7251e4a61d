"""Numbers to text and back. Both ops run as host kernels."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import DTypeLike

from ferrule.errors import InputError, quoted
from ferrule.frozen import frozen
from ferrule.ir import (
    BOOL,
    FLOAT64,
    STRING,
    Array,
    DType,
    Kind,
    Op,
    TensorType,
    Value,
    as_dtype,
    finite_range,
    kind,
    register,
    widened,
)
from ferrule.ops.basic.casting import rounded
from ferrule.ops.basic.common import apply, common_dtype


@register
@frozen
class FormatNumbers(Op):
    """Write each number in decimal, with no exponent, and a boolean as 0 or 1.

    A float gets the fewest digits that read back as the same value, a narrow one counting as a
    float32. The special values are `NaN`, `INF` and `-INF`.
    """

    name = "format_numbers"

    def infer(self, x: TensorType) -> TensorType:
        common_dtype(self, Kind.REAL | Kind.BOOL, x)
        return TensorType(STRING, x.shape)

    def reference(self, x: Array) -> Array:
        numbers = x.astype(widened(x.dtype)).flat
        if kind(x.dtype) is Kind.FLOAT:
            texts = [_format_float(number) for number in numbers]
        else:
            texts = [str(int(number)) for number in numbers]
        return np.array(texts, STRING).reshape(x.shape)


def _format_float(number: float) -> str:
    if math.isnan(number):
        return "NaN"
    if math.isinf(number):
        return "INF" if number > 0 else "-INF"
    return np.format_float_positional(number, trim="-")


@register
@frozen
class ParseNumbers(Op):
    """Read each string as a decimal number, which may have an exponent, or as `inf` or `nan`.

    An integer type drops the fraction. What is no number, or none in the range of an integer type,
    is an `InputError`.
    """

    name = "parse_numbers"
    dtype: DType

    def infer(self, x: TensorType) -> TensorType:
        result = TensorType(self.dtype, x.shape)
        common_dtype(self, Kind.STRING, x)
        common_dtype(self, Kind.REAL | Kind.BOOL, result)
        return result

    def reference(self, x: Array) -> Array:
        if kind(self.dtype) in Kind.INTEGER:
            integers = [_parse_integer(text, self.dtype) for text in x.flat]
            return np.array(integers, widened(self.dtype)).astype(self.dtype).reshape(x.shape)
        floats = np.array([_parse_float(text) for text in x.flat], FLOAT64).reshape(x.shape)
        return np.asarray(floats != 0) if self.dtype == BOOL else rounded(floats, self.dtype)


def _parse_float(text: str) -> float:
    try:
        if text.isascii() and "_" not in text:  # Python reads more than other languages do
            return float(text)
    except ValueError:
        pass
    raise InputError(f"{quoted(text)} is not a number")


def _parse_integer(text: str, dtype: DType) -> int:
    approximate = _parse_float(text)
    if math.isfinite(approximate):
        number = int(text) if text.strip().lstrip("+-").isdigit() else int(approximate)
        low, high = finite_range(dtype)
        if low <= number <= high:
            return number
    raise InputError(f"{quoted(text)} is not a value of {dtype}")


def format_numbers(x: Value) -> Value:
    """Each number as a string; see `FormatNumbers`."""
    return apply(FormatNumbers(), x)


def parse_numbers(x: Value, dtype: DTypeLike) -> Value:
    """Each string as a number; see `ParseNumbers`."""
    return apply(ParseNumbers(as_dtype(dtype)), x)
