"""Telling infinities from other numbers, and rounding toward zero."""

from __future__ import annotations

import math

from ferrule.ir import BOOL, Kind, Value, kind
from ferrule.ops.basic.elementwise import ceil, equal, floor, where, widen
from ferrule.ops.math.complex_numbers import complex_parts
from ferrule.ops.tensor.creation import full


def is_inf(x: Value) -> Value:
    """Where `x`, or a part of a complex `x`, is an infinity of either sign."""
    if kind(x.dtype) is Kind.COMPLEX:
        real, imaginary = complex_parts(x)
        return is_inf(real) | is_inf(imaginary)
    if kind(x.dtype) is not Kind.FLOAT:
        return full(x.shape, False, BOOL)
    return equal(abs(widen(x)), math.inf)


def is_finite(x: Value) -> Value:
    """Where `x`, or each part of a complex `x`, is neither an infinity nor NaN."""
    if kind(x.dtype) is Kind.COMPLEX:
        real, imaginary = complex_parts(x)
        return is_finite(real) & is_finite(imaginary)
    if kind(x.dtype) is not Kind.FLOAT:
        return full(x.shape, True, BOOL)
    return abs(widen(x)) < math.inf


def trunc(x: Value) -> Value:
    """`x` rounded toward zero."""
    return where(x < 0, ceil(x), floor(x)) if kind(x.dtype) is Kind.FLOAT else x
