"""Exact products of 8-bit codes. Scaling their sums is left to elementwise ops."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ferrule.errors import ModelError, UnsupportedError
from ferrule.frozen import frozen
from ferrule.ir import (
    FLOAT64,
    INT32,
    INT64,
    Array,
    Dim,
    Kind,
    Op,
    Shape,
    TensorType,
    Value,
    register,
)
from ferrule.ir.dtypes import dtype_name
from ferrule.ops.basic.casting import cast
from ferrule.ops.basic.common import apply, common_dtype, require_broadcasts_to
from ferrule.ops.basic.literals import constant
from ferrule.ops.basic.movement import reshape
from ferrule.ops.linalg.products import MatMul
from ferrule.ops.nn.convolution import Conv
from ferrule.ops.nn.window import Padding, Windowed, per_axis, window_padding

CODE_DTYPES = (np.dtype(np.uint8), np.dtype(np.int8))


def _centered_type(op: Op, codes: TensorType, zero: TensorType, zeros: Shape) -> TensorType:
    """The type of `codes - zero`, where there may be a zero point for each place in `zeros`."""
    dtype = common_dtype(op, Kind.INTEGER, codes, zero)
    if dtype not in CODE_DTYPES:
        raise UnsupportedError(f"{op.mnemonic} takes uint8 and int8, not {dtype_name(dtype)}")
    require_broadcasts_to(zero.shape, zeros)
    return TensorType(INT32, codes.shape)


def _centered(codes: Value, zero: Value) -> Value:
    return cast(codes, INT32) - cast(zero, INT32)


def _exact(op: Op, *pairs: tuple[Array, Array]) -> Array:
    """`op` on codes less their zero points. Float64 holds every such sum, and is quick."""
    sums = op.reference(*(codes.astype(FLOAT64) - zero for codes, zero in pairs))
    return np.asarray(sums).astype(INT64).astype(INT32)


@register
@frozen
class IntegerMatMul(Op):
    """`(a - a_zero) @ (b - b_zero)` in int32, which wraps around. Each side is uint8 or int8.

    The zero points broadcast to `[..., M, 1]` and `[..., 1, N]`.
    """

    name = "integer_matmul"

    def infer(
        self, a: TensorType, b: TensorType, a_zero: TensorType, b_zero: TensorType
    ) -> TensorType:
        return MatMul().infer(
            _centered_type(self, a, a_zero, (*a.shape[:-1], 1)),
            _centered_type(self, b, b_zero, (*b.shape[:-2], 1, *b.shape[-1:])),
        )

    def reference(self, a: Array, b: Array, a_zero: Array, b_zero: Array) -> Array:
        return _exact(MatMul(), (a, a_zero), (b, b_zero))

    def decompose(self, a: Value, b: Value, a_zero: Value, b_zero: Value) -> Value:
        return apply(MatMul(), _centered(a, a_zero), _centered(b, b_zero))

    def cost(self, a: TensorType, b: TensorType, *zeros: TensorType) -> Dim:
        return self.infer(a, b, *zeros).size * a.shape[-1]


@register
@frozen
class IntegerConv(Windowed):
    """`Conv` of `x - x_zero` with `weights - weights_zero` in int32; padding counts as `x_zero`.

    Each side is uint8 or int8. `x_zero` is a scalar, and `weights_zero` broadcasts to `[filters]`.
    """

    name = "integer_conv"
    groups: int = 1

    @property
    def plain(self) -> Conv:
        """The same window, for operands from which the zero points have been taken."""
        return Conv(self.strides, self.dilations, self.before, self.after, self.groups)

    def infer(
        self, x: TensorType, weights: TensorType, x_zero: TensorType, weights_zero: TensorType
    ) -> TensorType:
        return self.plain.infer(
            _centered_type(self, x, x_zero, ()),
            _centered_type(self, weights, weights_zero, weights.shape[:1]),
        )

    def reference(self, x: Array, weights: Array, x_zero: Array, weights_zero: Array) -> Array:
        zeros = weights_zero.reshape(weights_zero.size, *[1] * (weights.ndim - 1))
        return _exact(self.plain, (x, x_zero), (weights, zeros))

    def decompose(self, x: Value, weights: Value, x_zero: Value, weights_zero: Value) -> Value:
        zeros = reshape(weights_zero, [weights_zero.size, *[1] * (weights.rank - 1)])
        return apply(self.plain, _centered(x, x_zero), _centered(weights, zeros))

    def cost(self, x: TensorType, weights: TensorType, *_: TensorType) -> Dim:
        return self.plain.cost(TensorType(INT32, x.shape), TensorType(INT32, weights.shape))


def _zero_point(codes: Value, zero: Value | None) -> Value:
    if zero is None:
        return constant(0, codes.dtype)
    return reshape(zero, []) if zero.size == 1 else zero


def integer_matmul(
    a: Value, b: Value, a_zero: Value | None = None, b_zero: Value | None = None
) -> Value:
    """The int32 `matmul` of uint8 or int8 codes less their zero points, which default to 0.

    A zero point has its codes' type, and broadcasts to `[..., M, 1]` or to `[..., 1, N]`.
    """
    if not a.rank or not b.rank:
        raise ModelError(f"cannot multiply {a.type} and {b.type} as matrices")
    left = reshape(a, [1, *a.shape]) if a.rank == 1 else a
    right = reshape(b, [*b.shape, 1]) if b.rank == 1 else b
    product = apply(IntegerMatMul(), left, right, _zero_point(a, a_zero), _zero_point(b, b_zero))
    *batch, rows, columns = product.shape
    return reshape(product, [*batch, *[rows] * (a.rank > 1), *[columns] * (b.rank > 1)])


def integer_conv(
    x: Value,
    weights: Value,
    x_zero: Value | None = None,
    weights_zero: Value | None = None,
    *,
    strides: Sequence[int] | None = None,
    dilations: Sequence[int] | None = None,
    padding: Padding = "valid",
    groups: int = 1,
) -> Value:
    """The int32 `conv` of uint8 or int8 codes less their zero points, which default to 0.

    `x` has one zero point, which is also its padding. The weights have one, or one for each filter.
    """
    if x.rank < 3 or x.rank != weights.rank:
        raise ModelError(f"cannot convolve {x.type} with weights {weights.type}")
    rank = x.rank - 2
    widths = window_padding(x.shape[2:], weights.shape[2:], strides, dilations, padding)
    op = IntegerConv(
        per_axis(strides, rank, "strides"), per_axis(dilations, rank, "dilations"), *widths, groups
    )
    return apply(op, x, weights, _zero_point(x, x_zero), _zero_point(weights, weights_zero))
