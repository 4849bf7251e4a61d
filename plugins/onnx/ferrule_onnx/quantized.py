"""What the quantised operators share: their parameters' shapes, and products of integer codes."""

from __future__ import annotations

from ferrule import ops
from ferrule.ir import FLOAT32, INT32, Kind, Value, dims, kind, require

_BYTES = ("uint8", "int8")


def along(parameter: Value, x: Value, axis: int) -> Value:
    """A scale or zero point for all of `x`, or for each index of `axis`, shaped to broadcast."""
    if parameter.size == 1:
        return ops.reshape(parameter, [])
    axis = ops.normalize_axis(axis, x.rank)
    per_index = dims.equal(parameter.size, x.shape[axis]) if parameter.rank == 1 else 0
    require(
        dims.any_of(per_index, dims.equal(parameter.size, 1)),
        f"a scale or zero point of shape {{}} does not fit axis {axis} of {{}}",
        parameter.shape,
        x.shape,
    )
    return ops.reshape(parameter, [parameter.size, *[1] * (x.rank - 1 - axis)])


def of_matrices(parameter: Value, x: Value, axis: int) -> Value:
    """`along` the rows (-2) or columns (-1) of matrices, each of which may have its own."""
    return parameter if parameter.rank > 1 else along(parameter, x, axis)


def integer_matmul(
    a: Value, b: Value, a_zero_point: Value | None = None, b_zero_point: Value | None = None
) -> Value:
    """The product of codes, with zero points for the rows of `a` and the columns of `b`."""
    a_zero = None if a_zero_point is None else of_matrices(a_zero_point, a, -2)
    b_zero = None if b_zero_point is None else of_matrices(b_zero_point, b, -1)
    if a.dtype.name in _BYTES and b.dtype.name in _BYTES:
        return ops.integer_matmul(a, b, a_zero, b_zero)
    return ops.matmul(_centered(a, a_zero), _centered(b, b_zero))


def _centered(codes: Value, zero: Value | None) -> Value:
    """Codes less their zero point, in a type that holds their products: int32 or float32."""
    wide = FLOAT32 if kind(codes.dtype) is Kind.FLOAT else INT32
    return ops.cast(codes, wide) if zero is None else ops.cast(codes, wide) - ops.cast(zero, wide)


def product_scale(a: Value, a_scale: Value, b: Value, b_scale: Value) -> Value:
    """What one unit of `integer_matmul` stands for, in float32."""
    return ops.widen(of_matrices(a_scale, a, -2)) * ops.widen(of_matrices(b_scale, b, -1))


def requantize(sums: Value, unit: Value, scale: Value, zero_point: Value) -> Value:
    """Sums of products, which count in `unit`, as codes of another scale and zero point."""
    multiplier = unit / ops.widen(ops.reshape(scale, []))
    scaled = ops.cast(sums, multiplier.dtype) * multiplier
    return ops.quantize(scaled, 1, ops.reshape(zero_point, []), zero_point.dtype)


def dynamic_quantize(x: Value) -> tuple[Value, Value, Value]:
    """`x` as uint8 codes that span its range and zero, with their scale and zero point."""
    low = ops.minimum(ops.reduce("min", x), 0)
    high = ops.maximum(ops.reduce("max", x), 0)
    scale = ops.where(ops.equal(low, high), 1, (high - low) / 255)
    zero_point = ops.quantize(-low, scale, None, "uint8")
    return ops.quantize(x, scale, zero_point, "uint8"), scale, zero_point
