"""Ops that need a matrix factorisation. They run as host kernels."""

from __future__ import annotations

import numpy as np

from ferrule.frozen import frozen
from ferrule.ir import Array, Halves, Kind, Op, TensorType, Value, dims, register, require
from ferrule.ops.basic.casting import precise, rounded
from ferrule.ops.basic.common import apply, common_dtype


@register
@frozen
class Determinant(Op):
    """The determinant of each matrix of `[..., N, N]`."""

    name = "determinant"
    halves = Halves.COMPUTED

    def infer(self, x: TensorType) -> TensorType:
        dtype = common_dtype(self, Kind.FLOAT, x)
        square = dims.equal(*x.shape[-2:]) if x.rank >= 2 else 0
        require(square, "a determinant needs square matrices, not {}", x.shape)
        return TensorType(dtype, x.shape[:-2])

    def reference(self, x: Array) -> Array:
        return rounded(np.linalg.det(precise(x)), x.dtype)


def determinant(x: Value) -> Value:
    """The determinant of each matrix of `[..., N, N]`."""
    return apply(Determinant(), x)
