"""The matrix product."""

from __future__ import annotations

import numpy as np

from ferrule.errors import ModelError
from ferrule.frozen import frozen
from ferrule.ir import Array, Dim, Halves, Kind, Op, TensorType, Value, dims, register, require
from ferrule.ops.basic.casting import precise, rounded
from ferrule.ops.basic.common import apply, broadcast_shapes, common_dtype
from ferrule.ops.basic.movement import reshape


@register
@frozen
class MatMul(Op):
    """`[..., M, K]` times `[..., K, N]`; the leading axes broadcast."""

    name = "matmul"
    halves = Halves.COMPUTED

    def infer(self, a: TensorType, b: TensorType) -> TensorType:
        dtype = common_dtype(self, Kind.REAL, a, b)
        fits = dims.equal(a.shape[-1], b.shape[-2]) if min(a.rank, b.rank) >= 2 else 0
        require(fits, "cannot multiply matrices of shapes {} and {}", a.shape, b.shape)
        return TensorType(
            dtype, (*broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])
        )

    def reference(self, a: Array, b: Array) -> Array:
        return rounded(np.matmul(precise(a), precise(b)), a.dtype)

    def cost(self, a: TensorType, b: TensorType) -> Dim:
        return self.infer(a, b).size * a.shape[-1]


def matmul(a: Value, b: Value) -> Value:
    """`np.matmul`: a vector counts as one row on the left, and as one column on the right."""
    if not a.rank or not b.rank:
        raise ModelError(f"cannot multiply {a.type} and {b.type} as matrices")
    left = reshape(a, [1, *a.shape]) if a.rank == 1 else a
    right = reshape(b, [*b.shape, 1]) if b.rank == 1 else b
    product = apply(MatMul(), left, right)
    *batch, rows, columns = product.shape
    return reshape(product, [*batch, *[rows] * (a.rank > 1), *[columns] * (b.rank > 1)])
