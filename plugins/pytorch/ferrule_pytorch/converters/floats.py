"""Operators on how a float is represented: its class, sign bit, exponent and neighbours."""

from __future__ import annotations

import numpy as np

from ferrule import ops
from ferrule.frontend import Context, ConverterMap
from ferrule.ir import FLOAT64, INT32, Kind, Operand, Value, kind
from ferrule_pytorch.semantics.promotion import converted, overloads, promoting, result_type

converters = ConverterMap()

_WIDEST_SPAN = 2100
"""More doublings than lie between the least float64 and the greatest."""


def _bits(x: Value) -> Value:
    return ops.bitcast(x, f"i{x.dtype.itemsize}")


converters.add("aten::isnan")(ops.is_nan)
converters.add("aten::isinf")(ops.is_inf)
converters.add("aten::isfinite", "prims::isfinite")(ops.is_finite)


@converters.add("aten::signbit", "prims::signbit")
def sign_bit(x: Value) -> Value:
    return (_bits(x) if kind(x.dtype) is Kind.FLOAT else x) < 0


def _copy_sign(magnitude: Value, sign: Value) -> Value:
    return ops.where(sign_bit(sign), -abs(magnitude), abs(magnitude))


converters.add(*overloads("copysign"))(promoting(_copy_sign, 2))


@converters.add("aten::nextafter", "prims::nextafter")
def next_after(start: Operand, goal: Operand, *, context: Context) -> Value:
    """Read as an integer, a float's bits count its steps away from zero."""
    a, b = (converted(x, result_type(context)) for x in (start, goal))
    outward = ops.equal(a < b, a > 0)
    neighbour = ops.where(outward, _bits(a) + 1, _bits(a) - 1)
    least = ops.bitcast(ops.constant(1, neighbour.dtype), a.dtype)
    stepped = ops.where(ops.equal(a, 0), _copy_sign(least, b), ops.bitcast(neighbour, a.dtype))
    return ops.where(ops.is_nan(a), a, ops.where(ops.equal(a, b) | ops.is_nan(b), b, stepped))


@converters.add("aten::ldexp.Tensor")
def scale_by_power_of_two(x: Value, exponent: Value, *, context: Context) -> Value:
    """A whole exponent is applied in thirds, since its power may overflow where the result fits."""
    dtype = result_type(context)
    if kind(x.dtype) is not Kind.FLOAT or kind(exponent.dtype) not in Kind.INTEGER:
        return promoting(lambda a, b: a * 2**b, 2)(x, exponent, context=context)
    whole = ops.clip(ops.cast(ops.cast(exponent, INT32), FLOAT64), -_WIDEST_SPAN, _WIDEST_SPAN)
    third = ops.round_even(whole / 3)
    factor = 2**third
    return ops.cast(ops.cast(x, FLOAT64) * factor * factor * 2 ** (whole - 2 * third), dtype)


@converters.add("aten::frexp.Tensor", "prims::frexp")
def split_exponent(x: Value) -> tuple[Value, Value]:
    """`x` as `mantissa * 2**exponent`, the mantissa being at least 1/2 and below 1 in size."""
    wide = ops.widen(x)
    limits = np.finfo(wide.dtype)
    width, exponent_of_half = int(limits.nmant), int(limits.maxexp) - 2
    subnormal = abs(wide) < float(limits.tiny)
    bits = _bits(ops.where(subnormal, wide * 2.0**width, wide))
    field = (bits >> width) & (2 ** int(limits.nexp) - 1)
    exponent = field - exponent_of_half
    mantissa = ops.cast(ops.bitcast(bits - (exponent << width), wide.dtype), x.dtype)
    exponent = ops.cast(ops.where(subnormal, exponent - width, exponent), INT32)
    regular = ops.is_finite(x) & ops.not_equal(x, 0)
    return ops.where(regular, mantissa, x), ops.where(regular, exponent, 0)
