"""Determinants, inverses, linear systems and factorisations of real matrices."""

from __future__ import annotations

import numpy as np

from ferrule import UnsupportedError, ops
from ferrule.frontend import Context, ConverterMap
from ferrule.ir import INT32, Dim, DType, Value, dims, require
from ferrule_pytorch.semantics import matrices

converters = ConverterMap()


def _transposed(x: Value, wanted: bool = True) -> Value:
    return ops.move_axis(x, -1, -2) if wanted else x


def _identity(rows: Dim, columns: Dim, dtype: DType) -> Value:
    shape = (rows, columns)
    return ops.cast(ops.equal(ops.positions(shape, 0), ops.positions(shape, 1)), dtype)


def _scaled_columns(x: Value, scales: Value) -> Value:
    return x * ops.unsqueeze(scales, [-2])


def _upper_rows(x: Value, count: Dim) -> Value:
    """The first rows of the upper triangle."""
    mask = ops.triangle(count, x.shape[-1], upper=True)
    return ops.where(mask, ops.narrow(x, -2, 0, count), 0)


def _require_success(status: Value, problem: str) -> None:
    step = ops.to_dim(ops.relu(ops.reduce("max", status)), signed=False)
    require(dims.equal(step, 0), f"{problem}: its factorisation fails at step {{}}", step)


@converters.add("aten::_linalg_check_errors", ignores=["is_matrix"])
def check_errors(status: Value, function: str) -> list[Value]:
    flaw = "not positive definite" if "cholesky" in function else "singular"
    _require_success(status, f"a matrix given to {function} is {flaw}")
    return []


@converters.add("aten::_linalg_det")
def determinant(a: Value) -> Value:
    return ops.determinant(a)


@converters.add("aten::_linalg_slogdet")
def log_determinant(a: Value) -> tuple[Value, ...]:
    return ops.log_determinant(a)


def _solve(a: Value, b: Value, check_errors: bool) -> tuple[Value, Value]:
    x, status = ops.solve(a, b)
    if check_errors:
        _require_success(status, "a matrix is singular")
    return x, status


@converters.add("aten::linalg_inv_ex")
def inverse(a: Value, *, check_errors: bool) -> tuple[Value, Value]:
    return _solve(a, _identity(a.shape[-1], a.shape[-1], a.dtype), check_errors)


@converters.add("aten::_linalg_solve_ex")
def solve(
    a: Value, b: Value, *, left: bool, check_errors: bool, context: Context
) -> list[Value | None]:
    declared = context.node.result_types[0]
    holds_vectors = declared is not None and declared.rank < a.rank
    columns = ops.unsqueeze(b, [-1]) if holds_vectors else _transposed(b, not left)
    x, status = _solve(_transposed(a, not left), columns, check_errors)
    if status.shape != a.shape[:-2]:  # PyTorch has one for each matrix of `a`, not of the result
        status = ops.factor_lu(a)[2]
    return [ops.squeeze(x, [-1]) if holds_vectors else _transposed(x, not left), None, None, status]


def _substitute(a: Value, b: Value, *, upper: bool, transposed: bool, unit: bool = False) -> Value:
    """Solve with a triangle of `a`, or with that triangle's transpose."""
    return ops.solve_triangular(_transposed(a, transposed), b, upper=upper != transposed, unit=unit)


@converters.add("aten::linalg_solve_triangular")
def solve_triangular(a: Value, b: Value, *, upper: bool, left: bool, unitriangular: bool) -> Value:
    flip = not left
    x = _substitute(a, _transposed(b, flip), upper=upper, transposed=flip, unit=unitriangular)
    return _transposed(x, flip)


@converters.add("aten::triangular_solve")
def triangular_solve(
    b: Value, a: Value, upper: bool, transposed: bool, unit: bool
) -> tuple[Value, Value]:
    x = _substitute(a, b, upper=upper, transposed=transposed, unit=unit)
    return x, ops.broadcast_to(a, x.shape[:-2] + a.shape[-2:])


@converters.add("aten::linalg_cholesky_ex")
def cholesky(a: Value, *, upper: bool, check_errors: bool) -> tuple[Value, Value]:
    factor, status = ops.cholesky(_transposed(a, upper))
    if check_errors:
        _require_success(status, "a matrix is not positive definite")
    return _transposed(factor, upper), status


@converters.add("aten::cholesky")
def checked_cholesky(a: Value, upper: bool) -> Value:
    return cholesky(a, upper=upper, check_errors=True)[0]


@converters.add("aten::cholesky_solve")
def cholesky_solve(b: Value, factor: Value, upper: bool) -> Value:
    halfway = _substitute(factor, b, upper=upper, transposed=upper)
    return _substitute(factor, halfway, upper=upper, transposed=not upper)


@converters.add("aten::cholesky_inverse")
def cholesky_inverse(factor: Value, upper: bool) -> Value:
    size = factor.shape[-1]
    identity = _identity(size, size, factor.dtype)
    zeros = (identity > 0) & ops.equal(factor, 0)
    _require_success(ops.where(zeros, ops.iota(size) + 1, 0), "a matrix is singular")
    return cholesky_solve(identity, factor, upper)


@converters.add("aten::linalg_lu_factor_ex")
def lu_factor(a: Value, *, pivot: bool, check_errors: bool) -> tuple[Value, Value, Value]:
    if not pivot:
        raise UnsupportedError("Ferrule has no LU factorisation without pivoting")
    factors, pivots, status = ops.factor_lu(a)
    if check_errors:
        _require_success(status, "a matrix is singular")
    return factors, pivots, status


def _permutation(factors: Value, pivots: Value) -> Value:
    *batch, count = pivots.shape
    unmoved = ops.cast(ops.iota(factors.shape[-2] - count) + count + 1, INT32)
    every_row = ops.concat([pivots, ops.broadcast_to(unmoved, [*batch, *unmoved.shape])], -1)
    return matrices.SwapRows()(ops.unsqueeze(ops.cast(every_row, factors.dtype), [-1]))[0]


@converters.add("aten::lu_unpack")
def lu_unpack(
    factors: Value, pivots: Value, with_factors: bool = True, with_pivots: bool = True
) -> list[Value]:
    rows, count = factors.shape[-2], dims.minimum(*factors.shape[-2:])
    below = ops.triangle(rows, count, -1)
    lower = ops.where(
        below, ops.narrow(factors, -1, 0, count), _identity(rows, count, factors.dtype)
    )
    nothing = ops.full([0], 0, factors.dtype)
    triangles = [lower, _upper_rows(factors, count)] if with_factors else [nothing, nothing]
    return [_permutation(factors, pivots) if with_pivots else nothing, *triangles]


@converters.add("aten::linalg_lu")
def lu(a: Value, *, pivot: bool) -> list[Value]:
    factors, pivots, _ = lu_factor(a, pivot=pivot, check_errors=False)
    return lu_unpack(factors, pivots)


@converters.add("aten::linalg_lu_solve")
def lu_solve(factors: Value, pivots: Value, b: Value, *, left: bool, adjoint: bool) -> Value:
    permutation, x = _permutation(factors, pivots), _transposed(b, not left)
    if adjoint == left:  # the system's matrix is Uᵀ Lᵀ Pᵀ
        x = _substitute(factors, x, upper=True, transposed=True)
        x = ops.matmul(
            permutation, _substitute(factors, x, upper=False, transposed=True, unit=True)
        )
    else:
        x = ops.matmul(_transposed(permutation), x)
        x = _substitute(factors, x, upper=False, transposed=False, unit=True)
        x = _substitute(factors, x, upper=True, transposed=False)
    return _transposed(x, not left)


@converters.add("aten::geqrf")
def factor_qr(a: Value) -> tuple[Value, ...]:
    return matrices.FactorQR()(a)


@converters.add("aten::ormqr")
def reflect(
    vectors: Value, scales: Value, b: Value, left: bool = True, transposed: bool = False
) -> Value:
    op = matrices.Reflect(transposed == left)
    (product,) = op(vectors, ops.unsqueeze(scales, [-2]), _transposed(b, not left))
    return _transposed(product, not left)


@converters.add("aten::linalg_householder_product")
def householder_product(vectors: Value, scales: Value) -> Value:
    return reflect(vectors, scales, _identity(vectors.shape[-2], vectors.shape[-1], vectors.dtype))


@converters.add("aten::linalg_qr")
def qr(a: Value, mode: str) -> tuple[Value, Value]:
    rows = a.shape[-2]
    count = rows if mode == "complete" else dims.minimum(*a.shape[-2:])
    packed, scales = factor_qr(a)
    if mode == "r":
        return ops.full([0], 0, a.dtype), _upper_rows(packed, count)
    return reflect(packed, scales, _identity(rows, count, a.dtype)), _upper_rows(packed, count)


@converters.add("aten::_linalg_svd", ignores=["driver"])  # a choice among CUDA's algorithms
def svd(a: Value, full: bool, with_vectors: bool) -> tuple[Value, ...]:
    if with_vectors:
        return matrices.SingularVectors(full)(a)
    nothing = ops.full([0], 0, a.dtype)
    return nothing, *matrices.SingularValues()(a), nothing


@converters.add("aten::_linalg_eigh")
def symmetric_eigen(a: Value, triangle: str, with_vectors: bool) -> tuple[Value, Value]:
    values, vectors = matrices.SymmetricEigen()(_transposed(a, triangle.upper() == "U"))
    return values, vectors if with_vectors else ops.full([0], 0, a.dtype)


@converters.add("aten::linalg_eig", "aten::_linalg_eigvals")
def eigen(a: Value) -> tuple[Value, ...]:
    return matrices.Eigen()(a)


@converters.add("aten::linalg_pinv.atol_rtol_tensor")
def pseudo_inverse(a: Value, *, atol: Value | None, rtol: Value | None, hermitian: bool) -> Value:
    if hermitian:
        values, left = matrices.SymmetricEigen()(a)
        right = left
    else:
        left, values, right = matrices.SingularVectors()(a)
        right = _transposed(right)
    absolute = ops.constant(0, a.dtype) if atol is None else ops.cast(atol, a.dtype)
    if rtol is None:
        rounding = ops.constant(np.finfo(a.dtype).eps) * dims.maximum(*a.shape[-2:])
        rtol = ops.where(absolute > 0, 0, rounding)
    largest = ops.reduce("max", abs(values), [-1])
    limit = ops.unsqueeze(ops.maximum(absolute, ops.cast(rtol, a.dtype) * largest), [-1])
    reciprocals = ops.where(abs(values) > limit, 1 / values, 0)
    return ops.matmul(_scaled_columns(right, reciprocals), _transposed(left))


@converters.add("aten::linalg_polar")
def polar_factors(a: Value) -> tuple[Value, Value]:
    left, values, right = matrices.SingularVectors()(a)
    return ops.matmul(left, right), ops.matmul(_scaled_columns(_transposed(right), values), right)


@converters.add("aten::linalg_matrix_sqrth")
def square_root(a: Value) -> Value:
    values, vectors = matrices.SymmetricEigen()(a)
    return ops.matmul(_scaled_columns(vectors, ops.sqrt(ops.relu(values))), _transposed(vectors))


@converters.add("aten::linalg_matrix_exp")
def exponential(a: Value) -> Value:
    return matrices.Exponential()(a)[0]
