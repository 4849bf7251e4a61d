"""The special functions that PyTorch cannot decompose."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

from ferrule import ops
from ferrule.frontend import Context, ConverterMap
from ferrule.ir import FLOAT64, Value
from ferrule_pytorch.semantics import polynomials
from ferrule_pytorch.semantics.promotion import overloads, promoting

converters = ConverterMap()


def _in_float64(function: Callable[..., Value], arity: int = 1) -> Callable[..., Value]:
    return promoting(lambda *operands: function(*(ops.cast(x, FLOAT64) for x in operands)), arity)


def _spherical_bessel_j0(x: Value) -> Value:
    return ops.where(ops.equal(x, 0), 1, ops.where(ops.equal(abs(x), math.inf), 0, ops.sin(x) / x))


_UNARY: dict[str, Callable[[Value], Value]] = {
    "lgamma": ops.log_gamma,
    "digamma": ops.digamma,
    "erfinv": ops.inverse_erf,
    "special_ndtri": ops.normal_quantile,
    "special_erfcx": ops.scaled_erfc,
    "special_airy_ai": ops.airy_ai,
    "special_spherical_bessel_j0": _spherical_bessel_j0,
    "i0": partial(ops.bessel_i, 0),
    "special_i1": partial(ops.bessel_i, 1),
}
for _name, _function in _UNARY.items():
    converters.add(f"aten::{_name}")(_in_float64(_function))

_OF_ORDER_0_AND_1: dict[str, Callable[..., Value]] = {
    "bessel_j{}": ops.bessel_j,
    "bessel_y{}": ops.bessel_y,
    "modified_bessel_i{}": ops.bessel_i,
    "modified_bessel_k{}": ops.bessel_k,
    "i{}e": ops.scaled_bessel_i,
    "scaled_modified_bessel_k{}": ops.scaled_bessel_k,
}
for _name, _of_order in _OF_ORDER_0_AND_1.items():
    for _order in (0, 1):
        converters.add(f"aten::special_{_name.format(_order)}")(
            _in_float64(partial(_of_order, _order))
        )


def _incomplete_gamma(a: Value, x: Value, *, upper: bool) -> Value:
    """PyTorch gives the limit at 0 or at infinity even if the other operand is a NaN."""
    result = ops.incomplete_gamma(a, x, upper=upper)
    at_start = (ops.is_nan(a) & ops.equal(x, 0)) | (ops.equal(a, math.inf) & ops.is_nan(x))
    at_end = ops.is_nan(a) & ops.equal(x, math.inf)
    return ops.where(at_start, float(upper), ops.where(at_end, float(not upper), result))


converters.add("aten::igamma")(_in_float64(partial(_incomplete_gamma, upper=False), 2))
converters.add("aten::igammac")(_in_float64(partial(_incomplete_gamma, upper=True), 2))
converters.add("aten::special_zeta", *overloads("special_zeta", "self_scalar other_scalar"))(
    _in_float64(ops.zeta, 2)
)


def _trigamma(x: Value) -> Value:
    """PyTorch's reflection rounds its angle to the type of `x`.

    That decides the result beside a negative pole, and leaves it finite on one.
    """
    wide, sine = ops.cast(x, FLOAT64), ops.cast(ops.sin(math.pi * x), FLOAT64)
    direct = ops.zeta(ops.constant(2, FLOAT64), ops.where(wide < 0.5, 1 - wide, wide))
    return ops.where(wide < 0.5, math.pi**2 / (sine * sine) - direct, direct)


def _higher_polygamma(order: int, x: Value) -> Value:
    """PyTorch's series gives a NaN at infinity."""
    result = ops.polygamma(ops.constant(order, FLOAT64), x)
    return ops.where(ops.equal(x, math.inf), math.nan, result)


@converters.add("aten::polygamma")
def polygamma(order: int, x: Value, *, context: Context) -> Value:
    if order == 1:
        return promoting(_trigamma, 1)(x, context=context)
    function = partial(_higher_polygamma, order) if order else ops.digamma
    return _in_float64(function)(x, context=context)


_POLYNOMIALS: dict[str, Callable[[Value, Value], Value]] = {
    "hermite_polynomial_h": polynomials.HERMITE,
    "hermite_polynomial_he": polynomials.PROBABILISTS_HERMITE,
    "laguerre_polynomial_l": polynomials.LAGUERRE,
    "legendre_polynomial_p": polynomials.LEGENDRE,
}
for _letter, _family in polynomials.CHEBYSHEV.items():
    _POLYNOMIALS[f"chebyshev_polynomial_{_letter}"] = _family
    _POLYNOMIALS[f"shifted_chebyshev_polynomial_{_letter}"] = _family.shifted
for _name, _polynomial in _POLYNOMIALS.items():
    converters.add(f"aten::special_{_name}", *overloads(f"special_{_name}", "x_scalar n_scalar"))(
        promoting(_polynomial, 2)
    )
