"""Activation functions. They are kept whole, in the forms that targets fuse."""

from __future__ import annotations

import math
from collections.abc import Callable

from ferrule import UnsupportedError, ops
from ferrule.frontend import ConverterMap
from ferrule.ir import FLOAT32, DType, Operand, Value
from ferrule_pytorch.semantics.promotion import converted

converters = ConverterMap()

converters.add("aten::relu")(ops.relu)
converters.add("aten::silu")(ops.silu)
converters.add("aten::mish")(ops.mish)
converters.add("aten::hardsigmoid")(ops.hard_sigmoid)
converters.add("aten::hardswish")(ops.hard_swish)
converters.add("aten::leaky_relu", "aten::_prelu_kernel")(ops.leaky_relu)
converters.add("aten::celu")(ops.celu)


@converters.add("aten::gelu")
def gelu(x: Value, *, approximate: str = "none") -> Value:
    if approximate not in ("none", "tanh"):
        raise UnsupportedError(f"GELU has no approximation {approximate!r}")
    return ops.gelu_tanh(x) if approximate == "tanh" else ops.gelu(x)


@converters.add("aten::elu")
def elu(x: Value, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Value:
    if input_scale == 1:
        return ops.elu(x, alpha) if scale == 1 else ops.selu(x, alpha, scale)
    wide = ops.widen(x)
    unscaled = ops.where(wide < 0, alpha * ops.expm1(wide * input_scale), wide)
    return ops.cast(scale * unscaled, x.dtype)


@converters.add("aten::softplus")
def softplus(x: Value, beta: float = 1, threshold: float = 20) -> Value:
    wide = ops.widen(x)
    scaled = wide if beta == 1 else wide * beta
    curve = ops.softplus(wide) if beta == 1 else ops.softplus(scaled) / beta
    return ops.cast(ops.where(scaled > threshold, wide, curve), x.dtype)


@converters.add("aten::log_sigmoid")
def log_sigmoid(x: Value) -> Value:
    return -ops.softplus(-x)


@converters.add("aten::threshold")
def threshold(x: Value, limit: Operand, fill: Operand) -> Value:
    wide = ops.widen(x)
    return ops.where(wide <= converted(limit, wide.dtype), converted(fill, x.dtype), x)


def _along(function: Callable[[Value, int], Value], x: Value, axis: int) -> Value:
    """A scalar counts as a vector of one element."""
    return function(x, axis) if x.rank else ops.reshape(function(ops.reshape(x, [1]), axis), [])


@converters.add("aten::_softmax")
def softmax(x: Value, axis: int, half_to_float: bool) -> Value:
    return _along(ops.softmax, ops.cast(x, FLOAT32) if half_to_float else x, axis)


@converters.add("aten::_log_softmax")
def log_softmax(x: Value, axis: int, half_to_float: bool) -> Value:
    return _along(ops.log_softmax, ops.cast(x, FLOAT32) if half_to_float else x, axis)


@converters.add("aten::_safe_softmax")
def safe_softmax(x: Value, axis: int, dtype: DType | None = None) -> Value:
    """A softmax that gives zeros, not NaN, for a row in which everything is masked."""

    def masked_softmax(scores: Value, axis: int) -> Value:
        peak = ops.reduce("max", scores, [axis], keepdims=True)
        return ops.where(ops.equal(peak, -math.inf), 0, ops.softmax(scores, axis))

    return _along(masked_softmax, x if dtype is None else ops.cast(x, dtype), axis)
