"""Activation functions, and the softmax family."""

from __future__ import annotations

from collections.abc import Callable

from ferrule import ops
from ferrule.frontend import ConverterMap, choose
from ferrule.ir import FLOAT64, Kind, Value, dims, kind, require
from ferrule_onnx.operands import IN_PLACE_HINT

converters = ConverterMap()


@converters.add("Relu", since=1, ignores=IN_PLACE_HINT)
def relu(x: Value) -> Value:
    return ops.relu(x)


@converters.add("LeakyRelu", since=1, ignores=IN_PLACE_HINT)
def leaky_relu(x: Value, *, alpha: float = 0.01) -> Value:
    return ops.leaky_relu(x, alpha)


@converters.add("PRelu", since=1, ignores=IN_PLACE_HINT)
def prelu_by_channel(x: Value, slope: Value) -> Value:
    if slope.rank == 1:
        slope = ops.reshape(slope, [*slope.shape, *[1] * (x.rank - 2)])
    return prelu(x, slope)


@converters.add("PRelu", since=7)
def prelu(x: Value, slope: Value) -> Value:
    return ops.reshape(ops.leaky_relu(x, slope), x.shape)  # the slope may not enlarge `x`


@converters.add("ThresholdedRelu", since=1)
def thresholded_relu(x: Value, *, alpha: float = 1.0) -> Value:
    return ops.where(ops.widen(x) > alpha, x, 0)


@converters.add("Elu", since=1, ignores=IN_PLACE_HINT)
def elu(x: Value, *, alpha: float = 1.0) -> Value:
    return ops.elu(x, alpha)


@converters.add("Selu", since=6)
def selu(
    x: Value, *, alpha: float = 1.6732631921768188, gamma: float = 1.0507010221481323
) -> Value:
    return ops.selu(x, alpha, gamma)


@converters.add("Celu", since=12)
def celu(x: Value, *, alpha: float = 1.0) -> Value:
    return ops.celu(x, alpha)


@converters.add("Gelu", since=20)
def gelu(x: Value, *, approximate: str = "none") -> Value:
    return choose("approximate", approximate, {"none": ops.gelu, "tanh": ops.gelu_tanh})(x)


@converters.add("Sigmoid", since=1, ignores=IN_PLACE_HINT)
def sigmoid(x: Value) -> Value:
    return ops.sigmoid(x)


@converters.add("HardSigmoid", since=1, ignores=IN_PLACE_HINT)
def hard_sigmoid(x: Value, *, alpha: float = 0.2, beta: float = 0.5) -> Value:
    return ops.hard_sigmoid(x, alpha, beta)


@converters.add("HardSwish", since=14)
def hard_swish(x: Value) -> Value:
    return ops.hard_swish(x)


@converters.add("Swish", since=24)
def swish(x: Value, *, alpha: float = 1.0) -> Value:
    return ops.silu(x, alpha)


@converters.add("Mish", since=18)
def mish(x: Value) -> Value:
    return ops.mish(x)


@converters.add("Softplus", since=1)
def softplus(x: Value) -> Value:
    return ops.softplus(x)


@converters.add("Softsign", since=1)
def softsign(x: Value) -> Value:
    return ops.softsign(x)


@converters.add("Shrink", since=9)
def shrink(x: Value, *, bias: float = 0.0, lambd: float = 0.5) -> Value:
    real = ops.widen(x) if kind(x.dtype) is Kind.FLOAT else ops.cast(x, FLOAT64)
    above = ops.where(real > lambd, real - bias, 0)
    return ops.cast(ops.where(real < -lambd, real + bias, above), x.dtype)


@converters.add("SwiGLU", since=28)
def swiglu(gate: Value, x: Value, *, alpha: float = 1.0) -> Value:
    return _gated(swish(ops.widen(gate), alpha=alpha), x)


@converters.add("GeGLU", since=29)
def geglu(gate: Value, x: Value, *, approximate: str = "none") -> Value:
    return _gated(gelu(ops.widen(gate), approximate=approximate), x)


def _gated(gate: Value, x: Value) -> Value:
    same = dims.all_of(int(gate.rank == x.rank), *map(dims.equal, gate.shape, x.shape))
    require(same, "a gate of shape {} does not match its values {}", gate.shape, x.shape)
    return ops.cast(gate * ops.widen(x), x.dtype)


# These four were experimental and have left the standard, but files still carry them at any opset.


@converters.add("Affine", since=1)
def affine(x: Value, *, alpha: float = 1.0, beta: float = 0.0) -> Value:
    return ops.cast(alpha * ops.widen(x) + beta, x.dtype)


@converters.add("Scale", since=1)
def scaled(x: Value, *, scale: float = 1.0) -> Value:
    return ops.cast(scale * ops.widen(x), x.dtype)


@converters.add("ScaledTanh", since=1)
def scaled_tanh(x: Value, *, alpha: float, beta: float) -> Value:
    return ops.cast(alpha * ops.tanh(beta * ops.widen(x)), x.dtype)


@converters.add("ParametricSoftplus", since=1)
def parametric_softplus(x: Value, *, alpha: float, beta: float) -> Value:
    return ops.cast(alpha * ops.softplus(beta * ops.widen(x)), x.dtype)


def _hardmax(x: Value, axis: int) -> Value:
    length = x.shape[ops.normalize_axis(axis, x.rank)]
    _, first = ops.top_k(x, dims.minimum(length, 1), axis)  # an empty axis has no maximum
    return ops.cast(ops.equal(ops.positions(x.shape, axis), first), x.dtype)


def _add_normalizer(op_type: str, function: Callable[[Value, int], Value]) -> None:
    @converters.add(op_type, since=1)
    def over_trailing_axes(x: Value, *, axis: int = 1) -> Value:
        first = ops.normalize_axis(axis, x.rank)
        rows = ops.reshape(x, [*x.shape[:first], dims.product(x.shape[first:])])
        return ops.reshape(function(rows, -1), x.shape)

    @converters.add(op_type, since=13)
    def along_one_axis(x: Value, *, axis: int = -1) -> Value:
        return function(x, axis)


_add_normalizer("Softmax", ops.softmax)
_add_normalizer("LogSoftmax", ops.log_softmax)
_add_normalizer("Hardmax", _hardmax)
