"""Batch, layer, group, instance and RMS norms.

A batch norm that takes its statistics from the batch is left to PyTorch's decomposition.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ferrule import ModelError, ops
from ferrule.frontend import Context, ConverterMap
from ferrule.ir import Dim, Value, dims, require, widened
from ferrule_pytorch.semantics.promotion import result_type

converters = ConverterMap()


@converters.add("aten::_native_batch_norm_legit_no_training", "aten::_batch_norm_no_update")
def batch_norm(
    x: Value,
    weight: Value | None,
    bias: Value | None,
    mean: Value | None,
    variance: Value | None,
    _momentum: float,
    epsilon: float,
    *,
    context: Context,
) -> list[Value]:
    """The other results are what a backward pass would need, and empty outside training."""
    others = range(1, len(context.node.result_types))
    empties = [ops.full([0], 0, result_type(context, output)) for output in others]
    return [_by_running_statistics(x, weight, bias, mean, variance, epsilon), *empties]


def _by_running_statistics(
    x: Value,
    weight: Value | None,
    bias: Value | None,
    mean: Value | None,
    variance: Value | None,
    epsilon: float,
) -> Value:
    if mean is None or variance is None:
        raise ModelError("outside training it needs a running mean and variance")
    weight = ops.full(mean.shape, 1, x.dtype) if weight is None else weight
    bias = ops.full(mean.shape, 0, x.dtype) if bias is None else bias
    return ops.batch_norm(x, weight, bias, mean, variance, epsilon=epsilon)


@converters.add("aten::instance_norm")
def instance_norm(
    x: Value,
    weight: Value | None,
    bias: Value | None,
    mean: Value | None,
    variance: Value | None,
    use_input_statistics: bool,
    _momentum: float,
    epsilon: float,
    _cudnn_enabled: bool,
) -> Value:
    if use_input_statistics:
        return ops.group_norm(x, x.shape[1], weight, bias, epsilon=epsilon)
    return _by_running_statistics(x, weight, bias, mean, variance, epsilon)


@converters.add("aten::group_norm")
def group_norm(
    x: Value,
    groups: int,
    weight: Value | None,
    bias: Value | None,
    epsilon: float,
    _cudnn_enabled: bool,
) -> Value:
    return ops.group_norm(x, groups, weight, bias, epsilon=epsilon)


@converters.add("aten::native_group_norm")
def group_norm_with_statistics(
    x: Value,
    weight: Value | None,
    bias: Value | None,
    batch: Dim,
    channels: Dim,
    area: Dim,
    groups: int,
    epsilon: float,
    *,
    context: Context,
) -> list[Value]:
    result = ops.group_norm(x, groups, weight, bias, epsilon=epsilon)
    rows = ops.reshape(x, [batch, groups, channels // groups * area])
    statistics = _statistics(rows, [2], epsilon, context)
    return [result, *(ops.squeeze(item, [2]) for item in statistics)]


@converters.add("aten::layer_norm")
def layer_norm(
    x: Value,
    shape: Sequence[Dim],
    weight: Value | None,
    bias: Value | None,
    epsilon: float,
    _cudnn_enabled: bool = False,
) -> Value:
    return _normalize_last_axes(x, shape, weight, bias, epsilon, center=True)


@converters.add("aten::native_layer_norm")
def layer_norm_with_statistics(
    x: Value,
    shape: Sequence[Dim],
    weight: Value | None,
    bias: Value | None,
    epsilon: float,
    *,
    context: Context,
) -> list[Value]:
    result = layer_norm(x, shape, weight, bias, epsilon)
    return [result, *_statistics(x, range(-len(shape), 0), epsilon, context)]


@converters.add("aten::rms_norm")
def rms_norm(x: Value, shape: Sequence[Dim], weight: Value | None, epsilon: float | None) -> Value:
    epsilon = float(np.finfo(widened(x.dtype)).eps) if epsilon is None else epsilon
    return _normalize_last_axes(x, shape, weight, None, epsilon, center=False)


def _normalize_last_axes(
    x: Value,
    shape: Sequence[Dim],
    weight: Value | None,
    bias: Value | None,
    epsilon: float,
    *,
    center: bool,
) -> Value:
    """The parameters may have another floating type than `x`."""
    fits = dims.all_of(*map(dims.equal, x.shape[-len(shape) :], shape))
    require(fits, "shape {} does not end in {}", x.shape, tuple(shape))
    wide = ops.widen(x)
    weight, bias = (None if item is None else ops.cast(item, wide.dtype) for item in (weight, bias))
    result = ops.layer_norm(wide, weight, bias, epsilon=epsilon, axis=-len(shape), center=center)
    return ops.cast(result, x.dtype)


def _statistics(x: Value, axes: Sequence[int], epsilon: float, context: Context) -> list[Value]:
    """The mean and the reciprocal of the standard deviation, if the program uses either."""
    if not (context.wants(1) or context.wants(2)):
        return []
    wide = ops.widen(x)
    mean = ops.mean(wide, axes, keepdims=True)
    variance = ops.mean((wide - mean) * (wide - mean), axes, keepdims=True)
    if dims.product(x.shape[axis] for axis in axes) == 0:
        mean = ops.full(mean.shape, 0, mean.dtype)
    dtype = result_type(context, 1)
    return [ops.cast(mean, dtype), ops.cast(1 / ops.sqrt(variance + epsilon), dtype)]
