"""The gamma function and its relatives, Bessel's functions, and the inverse error function."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

from ferrule import ops
from ferrule.frontend import ConverterMap
from ferrule.ir import Value

converters = ConverterMap()

converters.add("Lgamma")(ops.log_gamma)
converters.add("Erfinv")(ops.inverse_erf)
converters.add("Ndtri")(ops.normal_quantile)


def _second_kind(function: Callable[..., Value], at_zero: float, order: int, x: Value) -> Value:
    """TensorFlow carries the pole at 0 on to every negative `x`."""
    return ops.where(x < 0, at_zero, function(order, x))


_BESSEL: dict[str, Callable[..., Value]] = {
    "I{}": ops.bessel_i,
    "I{}e": ops.scaled_bessel_i,
    "J{}": ops.bessel_j,
    "K{}": partial(_second_kind, ops.bessel_k, math.inf),
    "K{}e": partial(_second_kind, ops.scaled_bessel_k, math.inf),
    "Y{}": partial(_second_kind, ops.bessel_y, -math.inf),
}
for _name, _function in _BESSEL.items():
    for _order in (0, 1):
        converters.add(f"Bessel{_name.format(_order)}")(partial(_function, _order))


@converters.add("Digamma")
def digamma(x: Value) -> Value:
    return ops.where(ops.equal(x, 0), -math.inf, ops.digamma(x))


def _without_limit(power: Value, x: Value) -> Value:
    """Where `x` is on a pole of that power, unless both of its sides go the same way."""
    return (x <= 0) & ops.equal(x, ops.floor(x)) & ops.not_equal(power % 2, 0)


@converters.add("Polygamma")
def polygamma(order: Value, x: Value) -> Value:
    return ops.where(_without_limit(order + 1, x), math.nan, ops.polygamma(order, x))


@converters.add("Zeta")
def zeta(s: Value, q: Value) -> Value:
    return ops.where(_without_limit(s, q) & (s > 1), math.nan, ops.zeta(s, q))


@converters.add("Igamma")
def lower_gamma(a: Value, x: Value) -> Value:
    share = ops.where(a > 0, ops.incomplete_gamma(a, x, upper=False), math.nan)
    return ops.where(ops.equal(x, 0), 0, share)


@converters.add("Igammac")
def upper_gamma(a: Value, x: Value) -> Value:
    return ops.where(a > 0, ops.incomplete_gamma(a, x, upper=True), math.nan)
