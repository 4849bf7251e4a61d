"""The logarithm of the gamma function, its derivatives, and Hurwitz's zeta function.

Each steps its argument up by a recurrence, to where its asymptotic series is accurate, and takes a
negative argument through a reflection.
"""

from __future__ import annotations

import functools
import math
import operator

from ferrule.ir import FLOAT64, Value
from ferrule.ops.basic.elementwise import ceil, equal, exp, floor, log, round_even, sin, tan, where
from ferrule.ops.basic.literals import constant
from ferrule.ops.special.series import in_float64, polynomial, sum_terms, with_term_axis

_STEPS = 10
_BERNOULLI = {2: 1 / 6, 4: -1 / 30, 6: 1 / 42, 8: -1 / 30, 10: 5 / 66, 12: -691 / 2730, 14: 7 / 6}


def _is_whole(x: Value) -> Value:
    return equal(x, floor(x))


def _reduced_angle(x: Value) -> Value:
    """`pi * x`, less a multiple of pi that is taken off before anything is rounded."""
    return math.pi * (x - round_even(x))


def _stirling(z: Value) -> Value:
    correction = polynomial([b / (n * (n - 1)) for n, b in _BERNOULLI.items()], 1 / (z * z)) / z
    return (z - 0.5) * (log(z) - 1) + (math.log(2 * math.pi) - 1) / 2 + correction


@in_float64
def log_gamma(x: Value) -> Value:
    """`log(abs(gamma(x)))`, which is infinite at the poles."""
    z = where(x < 0, 1 - x, x)
    rising = functools.reduce(operator.mul, (z + k for k in range(1, _STEPS)), z)
    small = z < _STEPS
    direct = _stirling(where(small, z + _STEPS, z)) - where(small, log(rising), 0)
    reflected = math.log(math.pi) - log(abs(sin(_reduced_angle(x)))) - direct
    result = where(equal(x, 1) | equal(x, 2), 0, where(x < 0, reflected, direct))
    return where(equal(abs(x), math.inf), math.inf, result)


@in_float64
def digamma(x: Value) -> Value:
    """The derivative of `log_gamma`: NaN at a negative pole, and `-1 / x` at a zero `x`."""
    start = where(x < 0, 1 - x, x)
    z = start + _STEPS
    skipped = functools.reduce(operator.add, (1 / (start + k) for k in range(1, _STEPS)), 1 / start)
    series = polynomial([0, *(b / n for n, b in _BERNOULLI.items())], 1 / (z * z))
    direct = log(z) - 0.5 / z - series - skipped
    reflected = where(_is_whole(x), math.nan, direct - math.pi / tan(_reduced_angle(x)))
    return where(x < 0, reflected, direct)


@in_float64
def polygamma(order: Value, x: Value) -> Value:
    """A derivative of `digamma`, or NaN where `order` is negative or not whole."""
    magnitude = exp(log_gamma(order + 1)) * zeta(order + 1, x)
    derivative = where(_is_whole(order / 2), -magnitude, magnitude)
    result = where(equal(order, 0), digamma(x), derivative)
    return where(_is_whole(order) & (order >= 0), result, math.nan)


def _zeta_of_positive(s: Value, q: Value) -> Value:
    """The first terms, and the Euler-Maclaurin formula for the others."""
    first = with_term_axis(q) + constant(range(_STEPS), FLOAT64)
    z = q + _STEPS
    tail, factor = 1 / (s - 1) + 0.5 / z, s / (z * z)
    for n, bernoulli in _BERNOULLI.items():
        tail = tail + factor * (bernoulli / math.factorial(n))
        factor = factor * ((s + (n - 1)) * (s + n)) / (z * z)
    scale = z ** (1 - s)
    return sum_terms(first ** -with_term_axis(s)) + where(equal(scale, 0), 0, scale * tail)


@in_float64
def zeta(s: Value, q: Value) -> Value:
    """The sum of `(q + k) ** -s` over `k = 0, 1, ...`. A negative `q` needs a whole `s`."""
    negative, fraction = q <= 0, q - floor(q)
    positive_terms = _zeta_of_positive(s, where(negative, fraction, q))
    mirrored = _zeta_of_positive(s, ceil(q) - q) - _zeta_of_positive(s, 1 - q)
    total = where(_is_whole(q), math.inf, positive_terms + (-1) ** s * mirrored)
    result = where(s < 1, math.nan, where(negative, total, positive_terms))
    return where(equal(s, 1), math.inf, result)
