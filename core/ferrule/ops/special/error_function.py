"""The error function's inverse and scaled complement, and the normal quantile."""

from __future__ import annotations

import math

from ferrule.ir import Value
from ferrule.ops.basic.elementwise import (
    equal,
    erf,
    erfc,
    exp,
    log,
    minimum,
    relu,
    sign,
    sqrt,
    where,
)
from ferrule.ops.special.series import in_float64, polynomial

_ROOT_PI = math.sqrt(math.pi)
_HALLEY_STEPS = 4


def _first_guess(y: Value, complement: Value) -> Value:
    """Winitzki's approximation to the inverse, good to about three digits."""
    fitted = 0.147
    depth = relu(-log(complement * (1 + y)))
    middle = 2 / (math.pi * fitted) - depth / 2
    return sqrt(depth / fitted / (sqrt(middle * middle + depth / fitted) + middle))


def _solve(y: Value, complement: Value) -> Value:
    """The `x >= 0` with `erf(x) = y`. `complement` is `1 - y`, with the digits that `y` lacks."""
    x = _first_guess(y, complement)
    for _ in range(_HALLEY_STEPS):
        residual = where(y < 0.5, erf(x) - y, complement - erfc(x))
        newton = residual / exp(-x * x) * (_ROOT_PI / 2)
        x = x - newton / (1 + x * newton)
    return where(equal(complement, 0), math.inf, where(complement < 0, math.nan, x))


@in_float64
def inverse_erf(y: Value) -> Value:
    """The inverse of `erf`."""
    return sign(y) * _solve(abs(y), 1 - abs(y))


@in_float64
def normal_quantile(p: Value) -> Value:
    """The inverse of the standard normal distribution function."""
    y = 2 * p - 1
    return math.sqrt(2) * sign(y) * _solve(abs(y), 2 * minimum(p, 1 - p))


@in_float64
def scaled_erfc(x: Value) -> Value:
    """`exp(x * x) * erfc(x)`, by its asymptotic series where the factors leave the range."""
    odd_products = [float(math.prod(range(1, 2 * k, 2))) for k in range(12)]
    far = polynomial(odd_products, -0.5 / (x * x)) / (x * _ROOT_PI)
    return where(x > 12, far, exp(x * x) * erfc(x))
