"""Activation functions that take several steps. A narrow float is widened for all of them."""

from __future__ import annotations

from ferrule.ir import Operand, Value
from ferrule.ops.basic.casting import recast
from ferrule.ops.basic.elementwise import clip, exp, expm1, log1p, relu, sigmoid, tanh, where, widen


def leaky_relu(x: Value, slope: Operand) -> Value:
    """`x` times `slope` where it is negative. With a tensor of slopes this is PReLU."""
    wide = widen(x)
    scaled = wide * (widen(slope) if isinstance(slope, Value) else slope)
    return recast(where(wide < 0, scaled, wide), x.dtype)


def elu(x: Value, alpha: float = 1.0) -> Value:
    """`alpha * (exp(x) - 1)` where `x` is negative, else `x`."""
    wide = widen(x)
    return recast(where(wide < 0, alpha * expm1(wide), wide), x.dtype)


def selu(x: Value, alpha: float = 1.6732632423543772, scale: float = 1.0507009873554805) -> Value:
    """`scale * elu(x, alpha)`. The defaults keep a mean of 0 and a variance of 1."""
    return recast(scale * elu(widen(x), alpha), x.dtype)


def celu(x: Value, alpha: float = 1.0) -> Value:
    """`alpha * (exp(x / alpha) - 1)` where `x` is negative, else `x`."""
    wide = widen(x)
    return recast(where(wide < 0, alpha * expm1(wide / alpha), wide), x.dtype)


def softplus(x: Value) -> Value:
    """`log(1 + exp(x))`, in a form that neither overflows nor loses small results."""
    wide = widen(x)
    return recast(relu(wide) + log1p(exp(-abs(wide))), x.dtype)


def softsign(x: Value) -> Value:
    """`x / (1 + abs(x))`."""
    wide = widen(x)
    return recast(wide / (1 + abs(wide)), x.dtype)


def hard_sigmoid(x: Value, slope: float = 1 / 6, offset: float = 0.5) -> Value:
    """`x * slope + offset`, limited to `[0, 1]`."""
    return recast(clip(widen(x) * slope + offset, 0, 1), x.dtype)


def hard_swish(x: Value) -> Value:
    """`x * hard_sigmoid(x)`."""
    wide = widen(x)
    return recast(wide * hard_sigmoid(wide), x.dtype)


def mish(x: Value) -> Value:
    """`x * tanh(softplus(x))`."""
    wide = widen(x)
    return recast(wide * tanh(softplus(wide)), x.dtype)


def silu(x: Value, alpha: float = 1.0) -> Value:
    """`x * sigmoid(alpha * x)`, which is also called swish."""
    wide = widen(x)
    return recast(wide * sigmoid(wide if alpha == 1 else alpha * wide), x.dtype)
