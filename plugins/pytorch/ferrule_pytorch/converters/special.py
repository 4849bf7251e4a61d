"""The special functions that PyTorch cannot decompose."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

from ferrule import ops
from ferrule.frontend import Context, ConverterMap
from ferrule.ir import FLOAT64, Value
from ferrule_pytorch.promotion import overloads, promoting
from ferrule_pytorch.special import bessel, error_function, gamma, polynomials
from ferrule_pytorch.special.incomplete_gamma import incomplete_gamma

converters = ConverterMap()


def _in_float64(function: Callable[..., Value], arity: int = 1) -> Callable[..., Value]:
    return promoting(lambda *operands: function(*(ops.cast(x, FLOAT64) for x in operands)), arity)


def _spherical_bessel_j0(x: Value) -> Value:
    return ops.where(ops.equal(x, 0), 1, ops.where(ops.equal(abs(x), math.inf), 0, ops.sin(x) / x))


_UNARY: dict[str, Callable[[Value], Value]] = {
    "lgamma": gamma.log_gamma,
    "digamma": gamma.digamma,
    "erfinv": error_function.inverse_erf,
    "special_ndtri": error_function.normal_quantile,
    "special_erfcx": error_function.scaled_erfc,
    "special_airy_ai": bessel.airy_ai,
    "special_spherical_bessel_j0": _spherical_bessel_j0,
    "i0": partial(bessel.bessel_i, 0),
    "special_i1": partial(bessel.bessel_i, 1),
}
for _name, _function in _UNARY.items():
    converters.add(f"aten::{_name}")(_in_float64(_function))

_OF_ORDER_0_AND_1 = {
    "bessel_j{}": bessel.bessel_j,
    "bessel_y{}": bessel.bessel_y,
    "modified_bessel_i{}": bessel.bessel_i,
    "modified_bessel_k{}": bessel.bessel_k,
    "i{}e": bessel.scaled_bessel_i,
    "scaled_modified_bessel_k{}": bessel.scaled_bessel_k,
}
for _name, _of_order in _OF_ORDER_0_AND_1.items():
    for _order in (0, 1):
        converters.add(f"aten::special_{_name.format(_order)}")(
            _in_float64(partial(_of_order, _order))
        )

converters.add("aten::igamma")(_in_float64(partial(incomplete_gamma, upper=False), 2))
converters.add("aten::igammac")(_in_float64(partial(incomplete_gamma, upper=True), 2))
converters.add("aten::special_zeta", *overloads("special_zeta", "self_scalar other_scalar"))(
    _in_float64(gamma.zeta, 2)
)


@converters.add("aten::polygamma")
def polygamma(order: int, x: Value, *, context: Context) -> Value:
    if order == 1:
        return promoting(gamma.trigamma, 1)(x, context=context)
    function = partial(gamma.polygamma, order) if order else gamma.digamma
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
