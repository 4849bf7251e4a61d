"""The logarithm of the gamma function, its derivatives, and Hurwitz's zeta function.

Each steps its argument up by a recurrence, to where its asymptotic series is accurate, and takes a
negative argument through a reflection.
"""

from __future__ import annotations

import functools
import math
import operator

from ferrule import ops
from ferrule.ir import FLOAT64, Value
from ferrule_pytorch.special.series import polynomial, sum_terms, with_term_axis

_STEPS = 10
_BERNOULLI = {2: 1 / 6, 4: -1 / 30, 6: 1 / 42, 8: -1 / 30, 10: 5 / 66, 12: -691 / 2730, 14: 7 / 6}


def _is_whole(x: Value) -> Value:
    return ops.equal(x, ops.floor(x))


def _reduced_angle(x: Value) -> Value:
    """`pi * x`, less a multiple of pi that is taken off before anything is rounded."""
    return math.pi * (x - ops.round_even(x))


def _stirling(z: Value) -> Value:
    correction = polynomial([b / (n * (n - 1)) for n, b in _BERNOULLI.items()], 1 / (z * z)) / z
    return (z - 0.5) * (ops.log(z) - 1) + (math.log(2 * math.pi) - 1) / 2 + correction


def log_gamma(x: Value) -> Value:
    """`log(abs(gamma(x)))`, which is infinite at the poles."""
    z = ops.where(x < 0, 1 - x, x)
    rising = functools.reduce(operator.mul, (z + k for k in range(1, _STEPS)), z)
    small = z < _STEPS
    direct = _stirling(ops.where(small, z + _STEPS, z)) - ops.where(small, ops.log(rising), 0)
    reflected = math.log(math.pi) - ops.log(abs(ops.sin(_reduced_angle(x)))) - direct
    result = ops.where(ops.equal(x, 1) | ops.equal(x, 2), 0, ops.where(x < 0, reflected, direct))
    return ops.where(ops.equal(abs(x), math.inf), math.inf, result)


def digamma(x: Value) -> Value:
    """The derivative of `log_gamma`: NaN at a negative pole, and `-1 / x` at a zero `x`."""
    start = ops.where(x < 0, 1 - x, x)
    z = start + _STEPS
    skipped = functools.reduce(operator.add, (1 / (start + k) for k in range(1, _STEPS)), 1 / start)
    series = polynomial([0, *(b / n for n, b in _BERNOULLI.items())], 1 / (z * z))
    direct = ops.log(z) - 0.5 / z - series - skipped
    reflected = ops.where(_is_whole(x), math.nan, direct - math.pi / ops.tan(_reduced_angle(x)))
    return ops.where(x < 0, reflected, direct)


def trigamma(x: Value) -> Value:
    """The derivative of `digamma`, for float32 too.

    As in PyTorch, the reflection rounds its angle to the type of `x`. That decides the result
    beside a negative pole, and leaves it finite on one.
    """
    wide, sine = ops.cast(x, FLOAT64), ops.cast(ops.sin(math.pi * x), FLOAT64)
    direct = _zeta_of_positive(ops.constant(2.0), ops.where(wide < 0.5, 1 - wide, wide))
    return ops.where(wide < 0.5, math.pi**2 / (sine * sine) - direct, direct)


def polygamma(order: int, x: Value) -> Value:
    """The derivative of `digamma` of an order of 2 or more."""
    power = ops.constant(order + 1.0)
    magnitude = ops.exp(log_gamma(power)) * zeta(power, x)
    return magnitude if order % 2 else -magnitude


def _zeta_of_positive(s: Value, q: Value) -> Value:
    """The first terms, and the Euler-Maclaurin formula for the others."""
    first = with_term_axis(q) + ops.constant(range(_STEPS), FLOAT64)
    z = q + _STEPS
    tail, factor = 1 / (s - 1) + 0.5 / z, s / (z * z)
    for n, bernoulli in _BERNOULLI.items():
        tail = tail + factor * (bernoulli / math.factorial(n))
        factor = factor * ((s + (n - 1)) * (s + n)) / (z * z)
    scale = z ** (1 - s)
    return sum_terms(first ** -with_term_axis(s)) + ops.where(ops.equal(scale, 0), 0, scale * tail)


def zeta(s: Value, q: Value) -> Value:
    """The sum of `(q + k) ** -s` over `k = 0, 1, ...`. A negative `q` needs a whole `s`."""
    negative, fraction = q <= 0, q - ops.floor(q)
    positive_terms = _zeta_of_positive(s, ops.where(negative, fraction, q))
    mirrored = _zeta_of_positive(s, ops.ceil(q) - q) - _zeta_of_positive(s, 1 - q)
    total = ops.where(_is_whole(q), math.inf, positive_terms + (-1) ** s * mirrored)
    result = ops.where(s < 1, math.nan, ops.where(negative, total, positive_terms))
    return ops.where(ops.equal(s, 1), math.inf, result)
