"""Biases and normalisation."""

from __future__ import annotations

from ferrule import ops
from ferrule.frontend import ConverterMap
from ferrule.ir import Value, dims
from ferrule_tensorflow.operands import require_shape
from ferrule_tensorflow.windows import NHWC, Layout

converters = ConverterMap()


def _per_channel(vector: Value, x: Value, axis: int, what: str) -> Value:
    require_shape(vector, [x.shape[axis]], what)
    return ops.unsqueeze(vector, range(1, x.rank - axis))


@converters.add("BiasAdd", "BiasAddV1")
def add_bias(x: Value, bias: Value, *, data_format: str = "NHWC") -> Value:
    return x + _per_channel(bias, x, Layout.named(data_format, x.rank).channel_axis, "bias")


@converters.add("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3")
def batch_norm(
    x: Value,
    scale: Value,
    offset: Value,
    mean: Value,
    variance: Value,
    *,
    epsilon: float,
    exponential_avg_factor: float,
    data_format: str,
    is_training: bool,
) -> list[Value]:
    """With `is_training` it uses the batch's statistics, as Keras 2's layer norm has it do.

    After the result come the running statistics, the batch's own, and unused scratch space.
    """
    layout = Layout.named(data_format, x.rank)
    planes = layout.enter(x)
    for vector in (scale, offset, *(() if is_training else (mean, variance))):
        require_shape(vector, planes.shape[1:2], "parameters")
    scratch = ops.constant(0, scale.dtype)
    if not is_training:
        result = ops.batch_norm(planes, scale, offset, mean, variance, epsilon=epsilon)
        unused = ops.zeros(mean.shape, mean.dtype)
        return [layout.leave(result), mean, variance, unused, unused, scratch]
    by_channel = ops.move_axis(ops.widen(planes), 1, 0)
    rows = ops.reshape(by_channel, [planes.shape[1], dims.product(by_channel.shape[1:])])
    scaled = ops.layer_norm(rows, epsilon=epsilon) * ops.unsqueeze(scale, [1])
    result = ops.reshape(scaled + ops.unsqueeze(offset, [1]), by_channel.shape)
    result = ops.cast(layout.leave(ops.move_axis(result, 0, 1)), x.dtype)
    average, spread = _moments(rows)
    running = [average, spread * rows.shape[1] / dims.maximum(rows.shape[1] - 1, 1)]
    if exponential_avg_factor != 1:
        running = [
            (1 - exponential_avg_factor) * old + exponential_avg_factor * new
            for old, new in zip((mean, variance), running, strict=True)
        ]
    return [result, *running, average, spread, scratch]


def _moments(rows: Value) -> tuple[Value, Value]:
    mean = ops.mean(rows, [1])
    deviations = rows - ops.unsqueeze(mean, [1])
    return mean, ops.mean(deviations * deviations, [1])


@converters.add("BatchNormWithGlobalNormalization")
def global_batch_norm(
    x: Value,
    mean: Value,
    variance: Value,
    offset: Value,
    scale: Value,
    *,
    variance_epsilon: float,
    scale_after_normalization: bool,
) -> Value:
    scale = scale if scale_after_normalization else ops.full(mean.shape, 1, mean.dtype)
    result = ops.batch_norm(NHWC.enter(x), scale, offset, mean, variance, epsilon=variance_epsilon)
    return NHWC.leave(result)


@converters.add("LRN")
def local_response_norm(
    x: Value, *, depth_radius: int, bias: float, alpha: float, beta: float
) -> Value:
    reach = depth_radius, depth_radius
    planes = ops.local_response_norm(NHWC.enter(x), *reach, alpha=alpha, beta=beta, bias=bias)
    return NHWC.leave(planes)
