"""Normalisation by batch, layer, group, neighbourhood and norm."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from ferrule import ModelError, UnsupportedError, ops
from ferrule.frontend import Context, ConverterMap
from ferrule.ir import FLOAT64, Shape, Value, dims, require
from ferrule_onnx.tensors import element_type

converters = ConverterMap()

_FLOAT = 1
"""The code of float32, the default `stash_type`."""


@converters.add("BatchNormalization", since=14)
def batch_normalization(
    x: Value,
    scale: Value,
    bias: Value,
    mean: Value,
    variance: Value,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
) -> list[Value]:
    _require_shapes([scale, bias, mean, variance], x, x.shape[1:2] or (1,))
    if not training_mode:
        return [ops.batch_norm(x, scale, bias, mean, variance, epsilon=epsilon)]
    moments = _moments(ops.widen(x), [axis for axis in range(x.rank) if axis != 1])
    batch = [ops.reshape(moment, mean.shape) for moment in moments]
    running = [
        ops.cast(ops.cast(old, new.dtype) * momentum + new * (1 - momentum), old.dtype)
        for old, new in zip((mean, variance), batch, strict=True)
    ]
    return [ops.batch_norm(x, scale, bias, *batch, epsilon=epsilon), *running]


@converters.add("BatchNormalization", ignores=["momentum", "consumed_inputs"])
@converters.add("SpatialBN", ignores=["momentum", "consumed_inputs"])
def batch_normalization_1(
    x: Value,
    scale: Value,
    bias: Value,
    mean: Value,
    variance: Value,
    *,
    context: Context,
    epsilon: float = 1e-5,
    is_test: int = 1,
    spatial: int = 1,
) -> Value:
    if not is_test or any(map(context.wants, range(1, 5))):
        raise UnsupportedError("training mode is supported from opset 14")
    per_channel = spatial or scale.rank == 1
    shape = (x.shape[1:2] or (1,)) if per_channel else x.shape[1:]
    _require_shapes([scale, bias, mean, variance], x, shape)
    return ops.batch_norm(x, scale, bias, mean, variance, epsilon=epsilon)


def _require_shapes(operands: Iterable[Value], x: Value, shape: Shape) -> None:
    for operand in operands:
        same = dims.all_of(*map(dims.equal, operand.shape, shape))
        message = "statistics of shape {} do not fit an input of shape {}"
        require(same if operand.rank == len(shape) else 0, message, operand.shape, x.shape)


def _moments(x: Value, axes: Sequence[int]) -> tuple[Value, Value]:
    """The mean and the population variance along `axes`, which stay with size 1."""
    mean = ops.mean(x, axes, keepdims=True)
    centered = x - mean
    return mean, ops.mean(centered * centered, axes, keepdims=True)


def _stashed(x: Value, stash_type: int) -> Value:
    """`x` in a type whose statistics are as exact as `stash_type` asks, or more so.

    The core's norms compute in at least float32, so only float64 takes a cast.
    """
    return ops.cast(x, FLOAT64) if element_type(stash_type) == FLOAT64 else x


@converters.add("LayerNormalization")
def layer_normalization(
    x: Value,
    scale: Value,
    bias: Value | None = None,
    *,
    context: Context,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = _FLOAT,
) -> list[Value]:
    exact = _stashed(x, stash_type)
    scale, bias = (
        ops.cast(scale, exact.dtype),
        None if bias is None else ops.cast(bias, exact.dtype),
    )
    results = [ops.cast(ops.layer_norm(exact, scale, bias, epsilon=epsilon, axis=axis), x.dtype)]
    if context.wants(1) or context.wants(2):
        axes = range(ops.normalize_axis(axis, x.rank), x.rank)
        mean, variance = _moments(ops.widen(exact), axes)
        statistics = mean, 1 / ops.sqrt(variance + epsilon)
        results += [ops.cast(item, element_type(stash_type)) for item in statistics]
    return results


@converters.add("RMSNormalization", since=23)
def rms_normalization(
    x: Value, scale: Value, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = _FLOAT
) -> Value:
    exact = _stashed(x, stash_type)
    if exact.dtype == scale.dtype:
        return ops.layer_norm(exact, scale, epsilon=epsilon, axis=axis, center=False)
    standard = ops.layer_norm(ops.widen(exact), epsilon=epsilon, axis=axis, center=False)
    return ops.cast(standard, scale.dtype) * ops.broadcast_to(scale, x.shape)


@converters.add("InstanceNormalization", ignores=["consumed_inputs"])
def instance_normalization(x: Value, scale: Value, bias: Value, *, epsilon: float = 1e-5) -> Value:
    return ops.group_norm(x, dims.product(x.shape[1:2]), scale, bias, epsilon=epsilon)


@converters.add("GroupNormalization", since=21)
def group_normalization(
    x: Value,
    scale: Value,
    bias: Value,
    *,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: int = _FLOAT,
) -> Value:
    result = ops.group_norm(_stashed(x, stash_type), num_groups, scale, bias, epsilon=epsilon)
    return ops.cast(result, x.dtype)


@converters.add("GroupNormalization", since=18)
def group_normalization_18(
    x: Value, scale: Value, bias: Value, *, num_groups: int, epsilon: float = 1e-5
) -> Value:
    """This version has a scale and a bias for each group, not for each channel."""
    _require_shapes([scale, bias], x, (num_groups,))
    depth = dims.floordiv(dims.product(x.shape[1:2]), num_groups)
    scale, bias = (
        ops.reshape(ops.tile(ops.unsqueeze(item, [1]), [1, depth]), [num_groups * depth])
        for item in (scale, bias)
    )
    return ops.group_norm(x, num_groups, scale, bias, epsilon=epsilon)


@converters.add("LRN")
def lrn(
    x: Value, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Value:
    if size < 1:
        raise ModelError(f"size must be positive, not {size}")
    before, after = (size - 1) // 2, size // 2
    return ops.local_response_norm(x, before, after, alpha=alpha / size, beta=beta, bias=bias)


@converters.add("LpNormalization")
def lp_normalization(x: Value, *, axis: int = -1, p: int = 2) -> Value:
    if p not in (1, 2):
        raise ModelError(f"p must be 1 or 2, not {p}")
    wide = ops.widen(x)
    total = ops.reduce("sum", abs(wide) if p == 1 else wide * wide, [axis], keepdims=True)
    norm = total if p == 1 else ops.sqrt(total)
    return ops.cast(ops.where(ops.equal(norm, 0), 0, wide / norm), x.dtype)


@converters.add("MeanVarianceNormalization", since=1)
def mean_variance_normalization_of_images(
    x: Value, *, across_channels: int = 0, normalize_variance: int = 1
) -> Value:
    axes = (0, 1, 2, 3) if across_channels else (0, 2, 3)
    if normalize_variance:
        return mean_variance_normalization(x, axes=axes)
    return x - ops.mean(x, axes, keepdims=True)


@converters.add("MeanVarianceNormalization", since=9)
def mean_variance_normalization(
    x: Value, *, axes: Sequence[int] = (0, 2, 3), epsilon: float = 1e-9
) -> Value:
    wide = ops.widen(x)
    mean, variance = _moments(wide, axes or range(x.rank))
    return ops.cast((wide - mean) / (ops.sqrt(variance) + epsilon), x.dtype)
