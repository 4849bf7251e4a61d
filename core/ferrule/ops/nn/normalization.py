"""Composite ops that normalise along an axis: softmax and the layer norms."""

from __future__ import annotations

import numpy as np

from ferrule.errors import ModelError
from ferrule.frozen import frozen
from ferrule.ir import Array, Halves, Kind, Op, TensorType, Value, dims, register, require
from ferrule.ops.basic.casting import cast, precise, recast, rounded
from ferrule.ops.basic.common import apply, common_dtype, normalize_axis, same_shape
from ferrule.ops.basic.elementwise import equal, exp, log1p, sqrt, where, widen
from ferrule.ops.basic.movement import broadcast_to, reshape
from ferrule.ops.tensor.creation import full
from ferrule.ops.tensor.reduction import mean, reduce


@register
@frozen
class Softmax(Op):
    """`exp(x)` over its sum along `axis`, or the logarithm of that.

    A row that has a NaN or `+inf`, or nothing but `-inf`, gives NaN throughout.
    """

    name = "softmax"
    halves = Halves.COMPUTED
    axis: int
    log: bool = False

    def infer(self, x: TensorType) -> TensorType:
        common_dtype(self, Kind.FLOAT, x)
        return x

    def reference(self, x: Array) -> Array:
        shifted = precise(x) - precise(x).max(self.axis, keepdims=True, initial=-np.inf)
        powers, is_top = np.exp(shifted), shifted == 0
        if not self.log:
            return rounded(powers / powers.sum(self.axis, keepdims=True), x.dtype)
        # The sum is 1 and a rest, which must not be rounded away where it is all of the result.
        rest = np.where(is_top, 0, powers).sum(self.axis, keepdims=True)
        return rounded(
            shifted - np.log1p(rest + (is_top.sum(self.axis, keepdims=True) - 1)), x.dtype
        )

    def decompose(self, x: Value) -> Value:
        def total(terms: Value) -> Value:
            return reduce("sum", terms, [self.axis], keepdims=True)

        shifted = widen(x) - reduce("max", widen(x), [self.axis], keepdims=True)
        powers = exp(shifted)
        if not self.log:
            return recast(powers / total(powers), x.dtype)
        is_top = equal(shifted, 0)
        rest = total(where(is_top, 0, powers)) + (total(cast(is_top, shifted.dtype)) - 1)
        return recast(shifted - log1p(rest), x.dtype)


@register
@frozen
class LayerNorm(Op):
    """Standardise along the last axis, then apply a scale and a bias as long as that axis.

    Without `center` the mean is not removed first, which makes it an RMS norm.
    """

    name = "layer_norm"
    halves = Halves.COMPUTED
    epsilon: float
    center: bool = True

    def infer(self, x: TensorType, scale: TensorType, bias: TensorType) -> TensorType:
        common_dtype(self, Kind.FLOAT, x, scale, bias)
        if not x.rank:
            raise ModelError("a scalar has no axis to normalise")
        for operand in (scale, bias):
            require(
                same_shape(operand.shape, x.shape[-1:]),
                "{} does not match rows of {}",
                operand.shape,
                x.shape,
            )
        return x

    def reference(self, x: Array, scale: Array, bias: Array) -> Array:
        def average(rows: Array) -> Array:
            return np.asarray(rows.sum(-1, keepdims=True) / np.float64(x.shape[-1]))

        centered = precise(x) - average(precise(x)) if self.center else precise(x)
        standard = centered / np.sqrt(average(centered**2) + self.epsilon)
        return rounded(standard * precise(scale) + precise(bias), x.dtype)

    def decompose(self, x: Value, scale: Value, bias: Value) -> Value:
        centered = widen(x) - mean(widen(x), [-1], keepdims=True) if self.center else widen(x)
        standard = centered / sqrt(mean(centered * centered, [-1], keepdims=True) + self.epsilon)
        return recast(standard * widen(scale) + widen(bias), x.dtype)


def softmax(x: Value, axis: int = -1) -> Value:
    """`exp(x)` over its sum along `axis`."""
    return apply(Softmax(normalize_axis(axis, x.rank)), x)


def log_softmax(x: Value, axis: int = -1) -> Value:
    """The logarithm of `softmax`, which stays finite where that rounds to 0."""
    return apply(Softmax(normalize_axis(axis, x.rank), log=True), x)


def layer_norm(
    x: Value,
    scale: Value | None = None,
    bias: Value | None = None,
    *,
    epsilon: float,
    axis: int = -1,
    center: bool = True,
) -> Value:
    """Standardise over `axis` and all later axes together; `scale` and `bias` broadcast to `x`."""
    axis = normalize_axis(axis, x.rank)
    inner, width = x.shape[axis:], dims.product(x.shape[axis:])
    # The op takes what is the same for every row; anything else is applied after it.
    fused = all(operand is None or operand.rank <= len(inner) for operand in (scale, bias))
    vectors = [
        reshape(broadcast_to(operand, inner), [width])
        if fused and operand is not None
        else full([width], neutral, x.dtype)
        for operand, neutral in ((scale, 1), (bias, 0))
    ]
    rows = reshape(x, [*x.shape[:axis], width])
    result = reshape(apply(LayerNorm(float(epsilon), center), rows, *vectors), x.shape)
    if not fused and scale is not None:
        result = result * broadcast_to(scale, x.shape)
    return result if fused or bias is None else result + broadcast_to(bias, x.shape)


def batch_norm(
    x: Value, scale: Value, bias: Value, average: Value, variance: Value, *, epsilon: float
) -> Value:
    """Normalise each channel of `[N, C, ...]` by given statistics.

    The mean goes first: taken through the factor, a large one would cancel badly.
    """
    wide = widen(x)
    scale, bias, average, variance = (
        cast(item, wide.dtype) for item in (scale, bias, average, variance)
    )
    factor = scale / sqrt(variance + epsilon)
    average, factor, bias = (
        reshape(item, [*item.shape, *[1] * (x.rank - 1 - item.rank)])
        for item in (average, factor, bias)
    )
    return recast((wide - average) * factor + bias, x.dtype)
