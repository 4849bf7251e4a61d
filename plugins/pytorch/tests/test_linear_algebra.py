import math

import pytest
import torch
from torch import linalg

import ferrule
from harness import Function, check, noise


def matrices(*shape, seed=0):
    return noise(*shape, dtype=torch.float64, seed=seed)


def check_closely(function, *inputs, **options):
    check(function, *inputs, rtol=1e-9, atol=1e-9, **options)


def test_determinants_and_systems_hold_at_any_size():
    def systems(a, b):
        return [
            (linalg.det(a), linalg.slogdet(a), linalg.inv(a), linalg.matrix_exp(a * 2)),
            (linalg.solve(a, b), linalg.solve(a, b.mT, left=False), linalg.solve(a, b[:, 0])),
        ]

    others = [(matrices(3, 2, 2), matrices(2, 5)), (matrices(1, 9, 9), matrices(9, 2))]
    check_closely(systems, matrices(2, 4, 4), matrices(4, 3), free=True, others=others)


@pytest.mark.filterwarnings("ignore:torch.triangular_solve is deprecated")
def test_triangular_systems_read_one_triangle():
    def systems(a, b):
        return [
            (
                linalg.solve_triangular(a, b, upper=upper),
                linalg.solve_triangular(a, b.mT, upper=upper, left=False, unitriangular=True),
                torch.ops.aten.triangular_solve(b, a, upper, not upper),
                torch.cholesky_solve(b, a, upper),
                torch.cholesky_inverse(a, upper),
            )
            for upper in (False, True)
        ]

    check_closely(systems, matrices(2, 4, 4), matrices(3, 1, 4, 3))


def test_symmetric_matrices_are_read_from_one_triangle():
    def functions(a):
        values, vectors = linalg.eigh(a, "U")
        return [
            (linalg.cholesky(a), linalg.cholesky_ex(a, upper=True), linalg.eigvalsh(a)),
            (values, vectors.abs(), linalg.pinv(a, hermitian=True)),
        ]

    check_closely(functions, matrices(2, 5, 5) + 9 * torch.eye(5))


@pytest.mark.parametrize("shape", [(2, 5, 3), (3, 4), (0, 3, 2), (2, 0, 3)])
def test_factorisations_of_oblong_matrices(shape):
    def factors(a):
        u, s, vh = linalg.svd(a, full_matrices=False)
        packed, scales = torch.geqrf(a)
        return [
            (linalg.qr(a), linalg.qr(a, "complete"), linalg.qr(a, "r").R, packed, scales),
            (torch.ormqr(packed, scales, a), torch.ormqr(packed, scales, a.mT, False, True)),
            (linalg.lu(a), linalg.lu_factor_ex(a), linalg.svdvals(a), u * s[..., None, :] @ vh),
            (linalg.pinv(a), linalg.pinv(a, rtol=0.5), linalg.pinv(a, atol=1.5)),
        ]

    check_closely(factors, matrices(*shape))


def test_solving_with_lu_factors():
    def systems(a, b):
        factors = linalg.lu_factor(a)
        return [
            linalg.lu_solve(*factors, b if left else b.mT, left=left, adjoint=adjoint)
            for left in (False, True)
            for adjoint in (False, True)
        ]

    check_closely(systems, matrices(2, 5, 5), matrices(5, 3))


def test_functions_that_pytorch_builds_from_factorisations():
    def functions(a):
        return [
            [linalg.matrix_norm(a, order) for order in ("nuc", "fro", -2, math.inf)],
            (linalg.cond(a), linalg.matrix_rank(a[:, :, :2] @ a[:, :2]), a.logdet()),
            (linalg.matrix_power(a, -3), linalg.householder_product(a, a[:, 0, :2])),
            linalg.eigvals(a).abs().sort().values,
        ]

    check_closely(functions, matrices(3, 4, 4))


def test_a_status_names_the_step_that_fails():
    def statuses(a):
        return linalg.inv_ex(a).info, linalg.cholesky_ex(a).info, linalg.slogdet(a)

    check(statuses, torch.diag_embed(torch.tensor([[1.0, 0, 2], [3, 2, -1], [1, 2, 3]])))


@pytest.mark.parametrize(
    ("function", "flaw"),
    [
        (linalg.inv, "singular"),
        (linalg.cholesky, "not positive definite"),
        (torch.cholesky_inverse, "singular"),
    ],
)
def test_a_singular_matrix_is_an_input_error(function, flaw):
    model = ferrule.compile(torch.export.export(Function(function), (torch.eye(2),)))
    with pytest.raises(ferrule.InputError, match=f"{flaw}.* step 2"):
        model(torch.tensor([[1.0, 0], [0, 0]]))
