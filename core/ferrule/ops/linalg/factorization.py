"""Ops that factorise or invert each matrix of a batch. They run as host kernels, in float64.

A status is an int32 for each matrix, as in LAPACK: 0, or the number of the step that failed,
counted from 1.
"""

from __future__ import annotations

import inspect
import math
from typing import Any, ClassVar

import numpy as np

from ferrule.errors import InputError, UnsupportedError
from ferrule.frozen import frozen
from ferrule.ir import (
    INT32,
    Array,
    Builder,
    DType,
    Halves,
    Kind,
    Op,
    Shape,
    TensorType,
    Value,
    dims,
    kind,
    register,
    require,
)
from ferrule.ops.basic.common import broadcast_shapes

_Layouts = list[tuple[DType, Shape]]


class MatrixOp(Op):
    """An op on real matrices in the last two axes of its operands, whose other axes broadcast.

    A subclass describes the results for one matrix, and computes them for a flat batch.
    """

    halves = Halves.COMPUTED
    square: ClassVar[bool] = True
    """Whether the first operand must be."""

    def layouts(self, dtype: DType, shape: Shape, other: Shape) -> _Layouts:
        """Each result's type and last axes, from those of the first and the last operand."""
        raise NotImplementedError

    def compute(self, *stacks: Any, **keywords: Any) -> tuple[Array, ...]:
        """The results for float64 operands of rank 3, which it may overwrite."""
        raise NotImplementedError

    def __call__(self, *operands: Value) -> tuple[Value, ...]:
        """Build a node."""
        return Builder.current().emit(self, operands)

    def infer(self, *operands: TensorType) -> tuple[TensorType, ...]:
        """See `Op.infer`."""
        first, last = operands[0], operands[-1]
        inspect.signature(self.compute).bind(*operands)  # as if `infer` named its operands
        for operand in operands:
            if kind(operand.dtype) is not Kind.FLOAT:
                raise UnsupportedError(f"{self.name} does not take {operand.dtype}")
            require(int(operand.rank >= 2), "shape {} holds no matrices", operand.shape)
        if self.square:
            require(dims.equal(*first.shape[-2:]), "the matrices of {} are not square", first.shape)
        matching = dims.equal(first.shape[-2], last.shape[-2])
        require(matching, "the matrices of {} and {} differ in height", first.shape, last.shape)
        batch = broadcast_shapes(*(operand.shape[:-2] for operand in operands))
        layouts = self.layouts(first.dtype, first.shape[-2:], last.shape[-2:])
        return tuple(TensorType(dtype, (*batch, *shape)) for dtype, shape in layouts)

    def reference(self, *operands: Array) -> tuple[Array, ...]:
        """See `Op.reference`."""
        batch = np.broadcast_shapes(*(x.shape[:-2] for x in operands))
        stacks = [
            np.broadcast_to(x, batch + x.shape[-2:])
            .astype(np.float64)
            .reshape(math.prod(batch), *x.shape[-2:])
            for x in operands
        ]
        try:
            results = self.compute(*stacks)
        except np.linalg.LinAlgError as error:
            raise InputError(f"{self.name} fails on this matrix: {error}") from None
        layouts = self.layouts(operands[0].dtype, operands[0].shape[-2:], operands[-1].shape[-2:])
        return tuple(
            result.astype(dtype).reshape(batch + result.shape[1:])
            for result, (dtype, _) in zip(results, layouts, strict=True)
        )


def _status(failures: Array) -> Array:
    """The status for rows that flag each step of a matrix."""
    passed = np.logical_and.accumulate(~failures, -1).sum(-1)
    return np.where(failures.any(-1), passed + 1, 0)


def _diagonals(a: Array) -> Array:
    return np.diagonal(a, 0, 1, 2)


@register
@frozen
class LogDeterminant(MatrixOp):
    """The determinant's sign, and the logarithm of its magnitude."""

    name = "log_determinant"

    def layouts(self, dtype: DType, _shape: Shape, _other: Shape) -> _Layouts:
        return [(dtype, ()), (dtype, ())]

    def compute(self, a: Array) -> tuple[Array, ...]:
        return tuple(np.linalg.slogdet(a))


@register
@frozen
class FactorLU(MatrixOp):
    """Elimination with partial pivoting: L and U in one matrix, the pivots, and a status.

    Step `i` swaps row `i` with row `pivots[i] - 1`, and fails if it finds only zeros.
    """

    name = "factor_lu"
    square = False

    def layouts(self, dtype: DType, shape: Shape, _other: Shape) -> _Layouts:
        return [(dtype, shape), (INT32, (dims.minimum(*shape),)), (INT32, ())]

    def compute(self, a: Array) -> tuple[Array, ...]:
        each, steps = np.arange(len(a)), min(a.shape[1:])
        pivots = np.empty((len(a), steps), np.int64)
        for i in range(steps):
            pivots[:, i] = row = i + np.abs(a[:, i:, i]).argmax(1)
            a[:, i], a[each, row] = a[each, row], a[:, i].copy()
            a[:, i + 1 :, i] /= np.where(a[:, i, i] == 0, 1, a[:, i, i])[:, None]
            a[:, i + 1 :, i + 1 :] -= a[:, i + 1 :, i, None] * a[:, None, i, i + 1 :]
        return a, pivots + 1, _status(_diagonals(a) == 0)


@register
@frozen
class Solve(MatrixOp):
    """The X of `A X = B`, and the status of `FactorLU`. For a singular A it is NaN."""

    name = "solve"

    def layouts(self, dtype: DType, _shape: Shape, other: Shape) -> _Layouts:
        return [(dtype, other), (INT32, ())]

    def compute(self, a: Array, b: Array) -> tuple[Array, ...]:
        status = np.zeros(len(a), np.int64)
        try:
            return np.linalg.solve(a, b), status
        except np.linalg.LinAlgError:  # it does not say which matrix is at fault
            singular = np.linalg.slogdet(a)[0] == 0
        # LAPACK rounds in another order, so the elimination here may just miss its zero.
        steps = FactorLU().compute(a[singular])[2]
        status[singular] = np.where(steps, steps, a.shape[1])
        a[singular], b[singular] = np.eye(a.shape[1]), np.nan
        return np.linalg.solve(a, b), status


@register
@frozen
class SolveTriangular(MatrixOp):
    """The X of `A X = B`, reading one triangle of A; with `unit` its diagonal counts as ones."""

    name = "solve_triangular"
    upper: bool
    unit: bool = False

    def layouts(self, dtype: DType, _shape: Shape, other: Shape) -> _Layouts:
        return [(dtype, other)]

    def compute(self, a: Array, b: Array) -> tuple[Array, ...]:
        rows = range(a.shape[1])
        for i in reversed(rows) if self.upper else rows:
            solved = slice(i + 1, None) if self.upper else slice(i)
            b[:, i] -= (a[:, None, i, solved] @ b[:, solved])[:, 0]
            if not self.unit:
                b[:, i] /= a[:, i, i, None]
        return (b,)


@register
@frozen
class Cholesky(MatrixOp):
    """The lower triangular L of `A = L Lᵀ`, from the lower triangle of A, and a status.

    Step `i` fails if the first `i` rows and columns are not positive definite.
    """

    name = "cholesky"

    def layouts(self, dtype: DType, shape: Shape, _other: Shape) -> _Layouts:
        return [(dtype, shape), (INT32, ())]

    def compute(self, a: Array) -> tuple[Array, ...]:
        for i in range(a.shape[1]):
            a[:, i:, i] -= (a[:, i:, :i] @ a[:, i, :i, None])[:, :, 0]
            a[:, i:, i] /= np.sqrt(a[:, i, i, None])
        return np.tril(a), _status(~(_diagonals(a) > 0))


def log_determinant(a: Value) -> tuple[Value, ...]:
    """The sign of each matrix's determinant, and the logarithm of its magnitude."""
    return LogDeterminant()(a)


def factor_lu(a: Value) -> tuple[Value, ...]:
    """L and U in one matrix, the row that each step swaps in, counted from 1, and a status."""
    return FactorLU()(a)


def solve(a: Value, b: Value) -> tuple[Value, ...]:
    """The X of `A X = B`, and a status. For a singular A it is NaN."""
    return Solve()(a, b)


def solve_triangular(a: Value, b: Value, *, upper: bool, unit: bool = False) -> Value:
    """The X of `A X = B`, reading one triangle of A; with `unit` its diagonal counts as ones."""
    return SolveTriangular(upper, unit)(a, b)[0]


def cholesky(a: Value) -> tuple[Value, ...]:
    """The lower triangular L of `A = L Lᵀ`, from the lower triangle of A, and a status."""
    return Cholesky()(a)
