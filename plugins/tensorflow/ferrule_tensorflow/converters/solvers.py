"""Determinants, inverses and linear systems of real matrices."""

from __future__ import annotations

from ferrule import ops
from ferrule.frontend import ConverterMap
from ferrule.ir import Value
from ferrule_tensorflow.converters.matrices import transposed
from ferrule_tensorflow.operands import require_all

converters = ConverterMap()

converters.add("MatrixDeterminant")(ops.determinant)
converters.add("LogMatrixDeterminant")(ops.log_determinant)


@converters.add("MatrixSolve")
def solve(a: Value, b: Value, *, adjoint: bool) -> Value:
    x, status = ops.solve(transposed(a, adjoint), b)
    require_all(ops.equal(status, 0), "a matrix is singular")
    return x


@converters.add("MatrixInverse")
def inverse(a: Value, *, adjoint: bool) -> Value:
    shape = a.shape[-2:]
    identity = ops.cast(ops.equal(ops.positions(shape, 0), ops.positions(shape, 1)), a.dtype)
    return solve(a, identity, adjoint=adjoint)


@converters.add("MatrixTriangularSolve")
def solve_triangular(a: Value, b: Value, *, lower: bool, adjoint: bool) -> Value:
    return ops.solve_triangular(transposed(a, adjoint), b, upper=lower == adjoint)


@converters.add("Cholesky")
def cholesky(a: Value) -> Value:
    """A matrix that is not positive definite gives a triangle of NaN."""
    factor, status = ops.cholesky(a)
    failed = ops.unsqueeze(status > 0, [-2, -1]) & ops.triangle(*a.shape[-2:], upper=False)
    return ops.where(failed, float("nan"), factor)
