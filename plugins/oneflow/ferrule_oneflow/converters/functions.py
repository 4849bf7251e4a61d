"""Functions of one tensor, activations among them."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable

from ferrule import UnsupportedError, ops
from ferrule.frontend import ConverterMap
from ferrule.ir import BOOL, Value

converters = ConverterMap()


_FUNCTIONS: dict[str, Callable[[Value], Value]] = {
    **{
        name: getattr(ops, name)
        for name in (
            *("sin", "cos", "tan", "asin", "acos", "atan"),
            *("sinh", "cosh", "tanh", "asinh", "acosh", "atanh"),
            *("exp", "expm1", "log", "log1p", "sqrt", "erf", "erfc", "floor", "ceil", "trunc"),
            *("relu", "gelu", "selu", "silu", "mish", "sigmoid", "softsign", "softmax"),
            "log_softmax",
        )
    },
    "identity": lambda x: x,
    "abs": operator.abs,
    "negative": operator.neg,
    "square": lambda x: x * x,
    "reciprocal": lambda x: 1 / x,
    "rsqrt": lambda x: 1 / ops.sqrt(x),
    "log2": lambda x: ops.log(x) / math.log(2),
    "log10": lambda x: ops.log(x) / math.log(10),
    "round": ops.round_even,
    "sign": lambda x: ops.where(ops.is_nan(x), 0, ops.sign(x)),
    "isnan": ops.is_nan,
    "isinf": ops.is_inf,
    "isfinite": ops.is_finite,
    "logical_not": lambda x: ~ops.cast(x, BOOL),
    "fast_gelu": ops.gelu_tanh,
    "quick_gelu": lambda x: ops.silu(x, 1.702),
    "hardsigmoid": ops.hard_sigmoid,
    "hardswish": lambda x: ops.hard_swish(ops.maximum(x, -3)),  # 0 at minus infinity too
    "log_sigmoid": lambda x: -ops.softplus(-x),
}


def _without_attributes(function: Callable[[Value], Value], x: Value) -> Value:
    return function(x)


for _name, _function in _FUNCTIONS.items():
    converters.add(_name)(functools.partial(_without_attributes, _function))


@converters.add("leaky_relu")
def leaky_relu(x: Value, *, alpha: float) -> Value:
    return ops.leaky_relu(x, alpha)


@converters.add("prelu")
def prelu(x: Value, alpha: Value) -> Value:
    return ops.leaky_relu(x, ops.reshape(alpha, [alpha.size, *[1] * (x.rank - 2)]))


@converters.add("elu")
def elu(x: Value, *, alpha: float) -> Value:
    return ops.elu(x, alpha)


@converters.add("celu")
def celu(x: Value, *, alpha: float) -> Value:
    return ops.celu(x, alpha)


@converters.add("hardtanh")
def hardtanh(x: Value, *, min_val: float, max_val: float) -> Value:
    return ops.clip(x, min_val, max_val)


@converters.add("softplus")
def softplus(x: Value, *, beta: float, threshold: float) -> Value:
    return ops.where(x * beta > threshold, x, ops.softplus(x * beta) / beta)


@converters.add("threshold")
def threshold(x: Value, *, threshold_val: float, value: float) -> Value:
    return ops.where(x <= threshold_val, value, x)


@converters.add("hardshrink")
def hardshrink(x: Value, *, lambd: float) -> Value:
    return ops.where(abs(x) <= lambd, 0, x)


@converters.add("softshrink")
def softshrink(x: Value, *, alpha: float) -> Value:
    return x - ops.clip(x, -alpha, alpha)


@converters.add("dropout")
def dropout(x: Value, *, rate: float) -> list[Value]:
    if rate != 0:
        raise UnsupportedError("it drops elements at random; call `eval()` on the module first")
    return [x, ops.full(x.shape, True, BOOL)]
