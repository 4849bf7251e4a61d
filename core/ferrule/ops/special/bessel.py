"""Bessel functions of order 0 and 1, and Airy's function.

Power series serve near the origin and Hankel's expansions far from it. For the functions that
oscillate the two meet with an absolute error of about 1e-11; the others are good to about 1e-14.
"""

from __future__ import annotations

import itertools
import math
from typing import Literal

import numpy as np

from ferrule.ir import Value
from ferrule.ops.basic.elementwise import asinh, cos, cosh, equal, exp, log, sign, sin, sqrt, where
from ferrule.ops.basic.literals import constant
from ferrule.ops.special.series import in_float64, polynomial, sum_terms, with_term_axis

Order = Literal[0, 1]

_SERIES_TERMS = 36
_HANKEL_TERMS = 26
_FAR = 13
"""Where Hankel's expansions take over for the functions that oscillate."""
_FAR_FOR_I = 18
_FAR_FOR_K = 2


def _series_coefficients(order: float) -> list[float]:
    return [1 / (math.factorial(k) * math.gamma(k + order + 1)) for k in range(_SERIES_TERMS)]


def _power_series(coefficients: list[float], order: int, x: Value, ratio: int) -> Value:
    total = polynomial(coefficients, x * x * (ratio / 4))
    return total * x / 2 if order else total


def _first_kind_near(order: int, x: Value, ratio: int) -> Value:
    """J for a `ratio` of -1, and I for 1."""
    return _power_series(_series_coefficients(order), order, x, ratio)


def _second_kind_near(order: int, x: Value, ratio: int) -> Value:
    """`pi / 2 * Y` for a `ratio` of -1, and `(-1) ** (order + 1) * K` for 1."""
    steps = (1 / k for k in range(1, _SERIES_TERMS + 1))
    digamma = list(itertools.accumulate(steps, initial=-float(np.euler_gamma)))
    weighted = [
        coefficient * (digamma[k] + digamma[k + order]) / 2
        for k, coefficient in enumerate(_series_coefficients(order))
    ]
    logarithmic = log(x / 2) * _first_kind_near(order, x, ratio)
    total = logarithmic - _power_series(weighted, order, x, ratio)
    return where(equal(x, 0), ratio * math.inf, total + ratio / x) if order else total


def _hankel_coefficients(order: float) -> list[float]:
    coefficients = [1.0]
    for k in range(1, _HANKEL_TERMS):
        coefficients.append(coefficients[-1] * (4 * order**2 - (2 * k - 1) ** 2) / (8 * k))
    return coefficients


def _wave(order: float, x: Value, lag: float) -> Value:
    """J far out, for a `lag` of `order / 2 + 1 / 4` half turns; with half a one more it is Y."""
    coefficients, step = _hankel_coefficients(order), -1 / (x * x)
    even, odd = polynomial(coefficients[::2], step), polynomial(coefficients[1::2], step) / x
    # Subtracting the lag from a large x would round the phase away.
    cosine, sine = math.cos(math.pi * lag), math.sin(math.pi * lag)
    wave = (even * cosine + odd * sine) * cos(x) + (even * sine - odd * cosine) * sin(x)
    return wave * sqrt(2 / math.pi / x)


def _with_parity(order: int, x: Value, of_magnitude: Value) -> Value:
    return of_magnitude * sign(x) if order else of_magnitude


@in_float64
def bessel_j(order: Order, x: Value) -> Value:
    """The Bessel function of the first kind."""
    far = _with_parity(order, x, _wave(order, abs(x), order / 2 + 1 / 4))
    return where(abs(x) < _FAR, _first_kind_near(order, x, -1), far)


@in_float64
def bessel_y(order: Order, x: Value) -> Value:
    """The Bessel function of the second kind."""
    near = 2 / math.pi * _second_kind_near(order, x, -1)
    return where(x < _FAR, near, _wave(order, x, order / 2 + 3 / 4))


@in_float64
def scaled_bessel_i(order: Order, x: Value) -> Value:
    """`exp(-abs(x))` times the modified Bessel function of the first kind."""
    size = abs(x)
    near = _first_kind_near(order, x, 1) * exp(-size)
    far = polynomial(_hankel_coefficients(order), -1 / size) / sqrt(2 * math.pi * size)
    return where(size < _FAR_FOR_I, near, _with_parity(order, x, far))


@in_float64
def bessel_i(order: Order, x: Value) -> Value:
    """The modified Bessel function of the first kind."""
    return scaled_bessel_i(order, x) * exp(abs(x))


def _scaled_k_far(order: float, x: Value) -> Value:
    """The integral of `exp(x - x * cosh(t)) * cosh(order * t)` over positive `t`.

    With `s = sqrt(2 * x) * sinh(t / 2)` it is a smooth function under `exp(-s * s)`, for which the
    trapezoidal rule converges geometrically.
    """
    step = 0.3
    nodes = step * np.arange(22)
    weights = 2 * step * np.exp(-(nodes**2)) * np.where(nodes == 0, 0.5, 1)
    s, twice = constant(nodes), with_term_axis(2 * x)
    terms = constant(weights) / sqrt(twice + s * s)
    if order:
        terms = terms * cosh(2 * order * asinh(s / sqrt(twice)))
    return sum_terms(terms)


@in_float64
def scaled_bessel_k(order: Order, x: Value) -> Value:
    """`exp(x)` times the modified Bessel function of the second kind."""
    near = (-1) ** (order + 1) * _second_kind_near(order, x, 1) * exp(x)
    return where(x < _FAR_FOR_K, near, _scaled_k_far(order, x))


@in_float64
def bessel_k(order: Order, x: Value) -> Value:
    """The modified Bessel function of the second kind."""
    return scaled_bessel_k(order, x) * exp(-x)


@in_float64
def airy_ai(x: Value) -> Value:
    """Airy's function, through Bessel functions of order 1/3. It is NaN at infinity."""
    root, cube = sqrt(abs(x)), x * x * x / 9
    z = 2 / 3 * abs(x) * root
    even, odd = (polynomial(_series_coefficients(order), cube) for order in (-1 / 3, 1 / 3))
    near = even / 3 ** (2 / 3) - x * odd / 3 ** (4 / 3)
    decaying = _scaled_k_far(1 / 3, z) * exp(-z) / math.pi
    far = where(x > 0, decaying, _wave(1 / 3, z, 1 / 4)) * root / math.sqrt(3)
    return where(where(x > 0, z < _FAR_FOR_K, z < _FAR), near, far)
