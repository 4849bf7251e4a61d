import math
from functools import partial

import mpmath
import pytest
import torch
from torch import special

import ferrule
from harness import Function, check, noise

EDGES = [0.0, -0.0, 1.0, -1.0, 2.0, -2.0, 0.5, -0.5, math.inf, -math.inf, math.nan]
DOUBLE = torch.float64


def sweep(dtype=DOUBLE):
    """Both sides of every change of method, many orders of size, and the poles."""
    sizes = torch.logspace(-12, 2.5, 60, dtype=DOUBLE)
    steps = torch.linspace(-30.03, 30.01, 401, dtype=DOUBLE)
    return torch.cat([torch.tensor(EDGES, dtype=DOUBLE), sizes, -sizes, steps]).to(dtype)


def each(names):
    return lambda *operands: [getattr(special, name)(*operands) for name in names.split()]


def test_the_gamma_function_and_its_derivatives():
    def derivatives(x):
        return [x.lgamma(), x.digamma(), x.polygamma(0), x.polygamma(2), x.polygamma(5)]

    x = sweep()
    check(derivatives, x[x != math.inf], rtol=1e-9, atol=1e-12)


def test_trigamma_rounds_beside_a_pole_as_pytorch_does():
    x = torch.cat([sweep(torch.float32), torch.tensor([-8.0001, -2.99999])])
    check(lambda x: x.polygamma(1), x)


def test_zeta():
    s = torch.tensor([-1, 0.5, 1, 1.001, 1.5, 2, 3, 7.25, 40, math.nan], dtype=DOUBLE)
    q = torch.tensor([-20.3, -3, -0.25, 0, 1e-3, 0.5, 1, 9.5, 1e4, math.nan], dtype=DOUBLE)
    check(
        lambda s, q: [special.zeta(s, q), special.zeta(s, 2), special.zeta(3, q)],
        s[:, None],
        q,
        rtol=1e-11,
        atol=0,
    )


def test_incomplete_gamma():
    sizes = [1e-3, 0.3, 3, 4.5, 25, 30, 900, 1000, 99900, 1e5, 2e5, 200300, 1e9, 1e9 + 2e4]
    x = torch.tensor([-1, 0, 0.5, 1, 2, math.inf, *sizes], dtype=DOUBLE)
    check(each("gammainc gammaincc"), x[:, None], x, rtol=1e-8, atol=1e-13)


def test_the_error_function_family():
    tails = torch.logspace(-300, -1, 40, dtype=DOUBLE)
    inside = torch.linspace(-1, 1, 41, dtype=DOUBLE)
    x = torch.cat([sweep(), tails, inside, 1 - torch.logspace(-7, -1, 9, dtype=DOUBLE)])
    check(each("erfinv ndtri erfcx log_ndtr"), x, rtol=1e-10, atol=1e-300)


def test_modified_bessel_functions():
    names = """
        i0 i0e i1 i1e modified_bessel_i0 modified_bessel_i1 modified_bessel_k0 modified_bessel_k1
        scaled_modified_bessel_k0 scaled_modified_bessel_k1
    """
    check(each(names), sweep(), rtol=1e-12, atol=0)


def test_functions_that_oscillate():
    """PyTorch's own values have only five digits in places."""
    names = "bessel_j0 bessel_j1 bessel_y0 bessel_y1 spherical_bessel_j0 airy_ai sinc"
    check(each(names), sweep(), rtol=1e-10, atol=1e-5)


def test_functions_that_oscillate_against_arbitrary_precision():
    def functions(x):
        return [*each("bessel_j0 bessel_j1 bessel_y0 bessel_y1")(x), special.airy_ai(-x)]

    x = torch.linspace(0.1, 25, 60, dtype=DOUBLE)
    model = ferrule.compile(torch.export.export(Function(functions), (x,)))
    results = model.run({model.inputs[0].name: x.numpy()}).values()
    oracles = [partial(f, order) for f in (mpmath.besselj, mpmath.bessely) for order in (0, 1)]
    for result, oracle in zip(results, [*oracles, lambda x: mpmath.airyai(-x)], strict=True):
        assert result == pytest.approx([float(oracle(item)) for item in x.tolist()], abs=2e-11)


def test_orthogonal_polynomials():
    kinds = " ".join(f"chebyshev_polynomial_{k} shifted_chebyshev_polynomial_{k}" for k in "tuvw")
    others = """
        hermite_polynomial_h hermite_polynomial_he laguerre_polynomial_l legendre_polynomial_p
    """
    x = torch.tensor([-3.5, -1, -0.7, 0, 0.2, 0.5, 1, 6, math.nan], dtype=DOUBLE)
    n = torch.tensor([-2, -0.5, 0, 0.5, 1, 2, 3.9, 12, 25, math.nan], dtype=DOUBLE)
    check(each(f"{kinds} {others}"), x[:, None], n, rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("dtype", [torch.int32, torch.bfloat16])
def test_other_types_are_promoted(dtype):
    check(each("gammaln digamma erfinv"), noise(3, 5, dtype=dtype), rtol=1e-2)


def test_loops_run_at_any_size():
    def looping(x):
        return [special.gammainc(x.abs(), x * x), special.legendre_polynomial_p(x, 4)]

    check(looping, noise(5), free=True, others=[(noise(0),), (noise(1),), (noise(9),)])


def test_gamma_functions_at_infinities_and_nans():
    ends = torch.tensor([torch.inf, torch.nan, 0, 1, -1])
    a, x = torch.cartesian_prod(ends, ends).T.contiguous()
    check(lambda a, x: (a.igamma(x), a.igammac(x), x.polygamma(2), x.polygamma(3)), a, x)
