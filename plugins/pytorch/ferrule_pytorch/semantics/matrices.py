"""The ops on matrices that only PyTorch has. They run as host kernels, in float64."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from ferrule import InputError
from ferrule.ir import Array, DType, Shape, dims, register
from ferrule.ops import MatrixOp

_Layouts = list[tuple[DType, Shape]]


@register
@dataclass(frozen=True)
class SwapRows(MatrixOp):
    """The permutation matrix P of `A = P L U`, from the pivots of `FactorLU`.

    They come as a column, with one for every row.
    """

    name = "pytorch.swap_rows"
    square = False

    def layouts(self, dtype: DType, shape: Shape, _other: Shape) -> _Layouts:
        return [(dtype, (shape[0], shape[0]))]

    def compute(self, pivots: Array) -> tuple[Array, ...]:
        count, size, _ = pivots.shape
        if ((pivots < 1) | (pivots > size)).any():
            raise InputError(f"a pivot is not between 1 and {size}")
        each, order = np.arange(count), np.tile(np.arange(size), (count, 1))
        for i, row in enumerate(pivots[:, :, 0].T.astype(np.int64) - 1):
            order[:, i], order[each, row] = order[each, row], order[:, i].copy()
        return (np.eye(size)[order].swapaxes(1, 2),)


@register
@dataclass(frozen=True)
class FactorQR(MatrixOp):
    """R with Householder vectors below its diagonal, and the scale of each reflection."""

    name = "pytorch.factor_qr"
    square = False

    def layouts(self, dtype: DType, shape: Shape, _other: Shape) -> _Layouts:
        return [(dtype, shape), (dtype, (dims.minimum(*shape),))]

    def compute(self, a: Array) -> tuple[Array, ...]:
        transposed, scales = np.linalg.qr(a, "raw")
        return transposed.swapaxes(1, 2), scales


@register
@dataclass(frozen=True)
class Reflect(MatrixOp):
    """`Q B` or `Qᵀ B`, from the Householder vectors of Q, a row of their scales, and B."""

    name = "pytorch.reflect"
    square = False
    transposed: bool = False

    def layouts(self, dtype: DType, _shape: Shape, other: Shape) -> _Layouts:
        return [(dtype, other)]

    def compute(self, vectors: Array, scales: Array, b: Array) -> tuple[Array, ...]:
        steps = range(scales.shape[2])
        for i in steps if self.transposed else reversed(steps):
            vector = vectors[:, i:, i, None]
            vector[:, 0] = 1
            b[:, i:] -= scales[:, :, i, None] * vector * (vector.swapaxes(1, 2) @ b[:, i:])
        return (b,)


@register
@dataclass(frozen=True)
class SingularValues(MatrixOp):
    """The singular values, descending."""

    name = "pytorch.singular_values"
    square = False

    def layouts(self, dtype: DType, shape: Shape, _other: Shape) -> _Layouts:
        return [(dtype, (dims.minimum(*shape),))]

    def compute(self, a: Array) -> tuple[Array, ...]:
        return (np.linalg.svd(a, compute_uv=False),)


@register
@dataclass(frozen=True)
class SingularVectors(MatrixOp):
    """U, S and Vᵀ. With `full` both matrices are square."""

    name = "pytorch.singular_vectors"
    square = False
    full: bool = False

    def layouts(self, dtype: DType, shape: Shape, _other: Shape) -> _Layouts:
        (rows, columns), count = shape, dims.minimum(*shape)
        left, right = shape if self.full else (count, count)
        return [(dtype, (rows, left)), (dtype, (count,)), (dtype, (right, columns))]

    def compute(self, a: Array) -> tuple[Array, ...]:
        return tuple(np.linalg.svd(a, self.full))


@register
@dataclass(frozen=True)
class SymmetricEigen(MatrixOp):
    """The ascending eigenvalues of a symmetric matrix, from its lower triangle, and the vectors."""

    name = "pytorch.symmetric_eigen"

    def layouts(self, dtype: DType, shape: Shape, _other: Shape) -> _Layouts:
        return [(dtype, shape[:1]), (dtype, shape)]

    def compute(self, a: Array) -> tuple[Array, ...]:
        return tuple(np.linalg.eigh(a))


@register
@dataclass(frozen=True)
class Eigen(MatrixOp):
    """The complex eigenvalues, in no set order, and the vectors."""

    name = "pytorch.eigen"

    def layouts(self, dtype: DType, shape: Shape, _other: Shape) -> _Layouts:
        result = np.result_type(dtype, np.complex64)
        return [(result, shape[:1]), (result, shape)]

    def compute(self, a: Array) -> tuple[Array, ...]:
        return tuple(np.linalg.eig(a))


@register
@dataclass(frozen=True)
class Exponential(MatrixOp):
    """The matrix exponential: halve until the norm is under 1, sum the series, and square back."""

    name = "pytorch.matrix_exponential"
    terms: ClassVar[int] = 18  # 1 / 19! is under the precision of float64

    def layouts(self, dtype: DType, shape: Shape, _other: Shape) -> _Layouts:
        return [(dtype, shape)]

    def compute(self, a: Array) -> tuple[Array, ...]:
        halvings = np.maximum(np.frexp(np.abs(a).sum(1).max(1, initial=0))[1], 0)
        a, identity = np.ldexp(a, -halvings[:, None, None]), np.eye(a.shape[1])
        result = identity
        for term in range(self.terms, 0, -1):
            result = identity + a @ result / term
        for done in range(halvings.max(initial=0)):
            unfinished = result[halvings > done]
            result[halvings > done] = unfinished @ unfinished
        return (result,)
