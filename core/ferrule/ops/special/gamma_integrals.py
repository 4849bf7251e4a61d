"""The regularised incomplete gamma functions, P and Q = 1 - P."""

from __future__ import annotations

import math

from ferrule.ir import FLOAT64, Value
from ferrule.ops.basic.elementwise import (
    clip,
    equal,
    erfc,
    exp,
    log,
    log1p,
    maximum,
    minimum,
    relu,
    sign,
    sqrt,
    where,
)
from ferrule.ops.basic.literals import constant
from ferrule.ops.control.flow import while_loop
from ferrule.ops.special.gamma import log_gamma
from ferrule.ops.special.series import in_float64, polynomial
from ferrule.ops.tensor.reduction import reduce

_TOLERANCE = 1e-15
_LARGE = 1e5
"""Iterating takes about `8 * sqrt(a)` steps, so a larger `a` takes an asymptotic formula."""


def _any(condition: Value) -> Value:
    return reduce("max", condition)


def _lower_series(a: Value, x: Value) -> Value:
    """The sum of `x**k / (a * (a + 1) * ... * (a + k))`, for `x < a + 1`."""

    def step(divisor: Value, term: Value, total: Value) -> list[Value]:
        term = term * x / divisor
        return [_any(term > _TOLERANCE * total), divisor + 1, term, total + term]

    return while_loop(constant(True), [a + 1, 1 / a, 1 / a], step)[-1]


def _upper_fraction(a: Value, x: Value) -> Value:
    """Legendre's continued fraction, for `x >= a + 1`, summed by the changes of its convergents."""

    def step(k: Value, ratio: Value, change: Value, total: Value) -> list[Value]:
        numerator = k * (a - k)
        next_ratio = 1 / (x - a + (2 * k + 1) + numerator * ratio)
        change = -change * numerator * ratio * next_ratio
        return [_any(abs(change) > _TOLERANCE * total), k + 1, next_ratio, change, total + change]

    first = 1 / (x - a + 1)
    carried = [constant(1, FLOAT64), first, first, first]
    return while_loop(constant(True), carried, step)[-1]


def _asymptotic_tail(a: Value, x: Value, below: Value) -> Value:
    """P where `below` holds, else Q, by the leading terms of Temme's uniform expansion."""
    excess = (x - a) / a
    eta = sign(excess) * sqrt(2 * relu(excess - log1p(excess)))
    weight = polynomial([-1 / 3, 1 / 12, -2 / 135, 1 / 864], clip(eta, -1, 1))
    remainder = weight * exp(-a * eta * eta / 2) / sqrt(2 * math.pi * a)
    side = where(below, constant(-1, FLOAT64), 1)
    return erfc(side * eta * sqrt(a / 2)) / 2 + side * remainder


def _iterated_tail(a: Value, x: Value, below: Value) -> Value:
    """P where `below` holds, else Q. Elements that a loop is not for get easy arguments in it."""
    regular = (a > 0) & (a <= _LARGE) & (x > 0) & (x < math.inf)
    low, high = regular & below, regular & ~below
    series = _lower_series(where(low, a, 1), where(low, x, 0))
    fraction = _upper_fraction(where(high, a, 1), where(high, x, 2))
    return exp(a * log(x) - x - log_gamma(a)) * where(below, series, fraction)


@in_float64
def incomplete_gamma(a: Value, x: Value, *, upper: bool) -> Value:
    """The share of the integral for `gamma(a)` that lies below `x`, or with `upper` above it."""
    below = (x < a + 1) & (a > 0)
    tail = where(a > _LARGE, _asymptotic_tail(a, x, below), _iterated_tail(a, x, below))
    tail = where(equal(a, math.inf) | equal(x, math.inf), 0, tail)
    defined = (minimum(a, x) >= 0) & (minimum(a, x) < math.inf) & (maximum(a, x) > 0)
    return where(defined, where(~below if upper else below, tail, 1 - tail), math.nan)
