"""Linear quantisation, in which a code stands for `(code - zero_point) * scale`."""

from __future__ import annotations

from numpy.typing import DTypeLike

from ferrule.ir import INT32, Kind, Operand, Value, as_dtype, finite_range, kind, widened
from ferrule.ops.casting import cast
from ferrule.ops.elementwise import clip, round_even, widen


def quantize(
    x: Value, scale: Operand, zero_point: Value | None, dtype: DTypeLike, *, saturate: bool = True
) -> Value:
    """The codes of `dtype` that are nearest to the floats `x`; the parameters broadcast.

    The division is made in the type of `x`, and its ties round to even before the zero point is
    added. Integer codes always stop at the ends of their range, and float codes with `saturate`.
    """
    target = as_dtype(dtype)
    integral = kind(target) in Kind.INTEGER
    codes = widen(x / scale)
    if integral:
        codes = round_even(codes)
    if zero_point is not None:
        codes = codes + cast(zero_point, codes.dtype)
    if integral or saturate:
        codes = clip(codes, *finite_range(target))
    return cast(codes, target)


def dequantize(codes: Value, scale: Value, zero_point: Value | None, dtype: DTypeLike) -> Value:
    """The floats that `codes` stand for, rounded to `dtype` once; the parameters broadcast."""
    target = as_dtype(dtype)
    if zero_point is not None:
        exact = INT32 if kind(codes.dtype) in Kind.INTEGER else widened(target)
        codes = cast(codes, exact) - cast(zero_point, exact)
    return cast(cast(codes, widened(target)) * cast(scale, widened(target)), target)
