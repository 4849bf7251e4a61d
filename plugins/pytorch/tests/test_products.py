import math

import pytest
import torch
import torch.nn.functional as F  # noqa: N812

from harness import check, noise


def test_linear_and_matmul_at_every_rank():
    def function(x, weight, bias):
        return (
            F.linear(x, weight, bias),
            F.linear(x[0, 0], weight),
            F.linear(x, weight[0]),
            x @ weight.T,
            weight @ x.mT,
            x[0, 0] @ x.mT,
            torch.mm(x[0], weight.T),
            torch.bmm(x, x.mT),
            torch.mv(weight, x[0, 1]),
            torch.dot(bias, bias),
        )

    check(function, noise(2, 3, 5), noise(4, 5), noise(4))


@pytest.mark.parametrize(
    ("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.int64, 0), (torch.float16, 1e-2)]
)
def test_products_added_with_weights(dtype, tolerance):
    def function(x, a, b):
        return (
            torch.addmm(x, a[0], b[0], beta=2, alpha=-3),
            torch.addmv(x[:1], a[0], b[0, :, 0], beta=-1, alpha=2),
            torch.baddbmm(x, a, b, beta=3, alpha=2),
            torch.addbmm(x, a, b, beta=-2, alpha=3),
        )

    operands = (noise(*shape, dtype=dtype) for shape in [(4,), (2, 3, 5), (2, 5, 4)])
    check(function, *operands, rtol=tolerance, atol=tolerance)


def test_a_beta_of_zero_hides_nan():
    check(lambda x, a: torch.addmm(x, a, a, beta=0), torch.full((3, 3), math.nan), noise(3, 3))


def test_einsum_and_bilinear():
    def function(a, b, weight):
        return (
            torch.einsum("...i,oij,...j->o...", a, weight, b),
            torch.einsum("...i->i", a),
            torch.einsum("ii", a[0, :, :3]),
            F.bilinear(a, b, weight, weight[:, 0, 0]),
        )

    check(function, noise(2, 3, 4), noise(2, 3, 5), noise(6, 4, 5))


def test_int8_products_do_not_wrap():
    a, b = (noise(*shape, dtype=torch.int8) * 7 for shape in [(3, 8), (8, 5)])
    check(torch._int_mm, a, b)
