"""Pooling, and the other ops that look at each window of an image."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from ferrule import ops
from ferrule.frontend import ConverterMap
from ferrule.ir import DType, Value, dims, finite_range
from ferrule_tensorflow.operands import require_rank, require_shape
from ferrule_tensorflow.windows import NHWC, Layout

converters = ConverterMap()


def _pool(
    function: Callable[..., Value],
    x: Value,
    *,
    ksize: Sequence[int],
    strides: Sequence[int],
    padding: str,
    data_format: str,
    explicit_paddings: Sequence[int] = (),
) -> Value:
    layout = Layout.named(data_format)
    rule = layout.padding(padding, explicit_paddings)
    if layout.reordered(ksize, "window sizes")[:2] != (1, 1):  # then every axis is an image's
        pooled = function(ops.unsqueeze(x, [0, 1]), ksize, strides=strides, padding=rule)
        return ops.squeeze(pooled, [0, 1])
    kernel, steps = layout.spatial(ksize, "window sizes"), layout.spatial(strides, "strides")
    return layout.leave(function(layout.enter(x), kernel, strides=steps, padding=rule))


_max_pool = functools.partial(_pool, functools.partial(ops.pool, "max"))
converters.add("MaxPool", "MaxPool3D")(_max_pool)
converters.add("AvgPool", "AvgPool3D")(functools.partial(_pool, ops.average_pool))


@converters.add("MaxPoolV2")
def max_pool(x: Value, ksize: Value, strides: Value, *, padding: str, data_format: str) -> Value:
    kernel, steps = ops.to_ints(ksize, "window"), ops.to_ints(strides, "strides")
    return _max_pool(x, ksize=kernel, strides=steps, padding=padding, data_format=data_format)


@converters.add("MaxPoolWithArgmax")
def max_pool_with_indices(
    x: Value,
    *,
    ksize: Sequence[int],
    strides: Sequence[int],
    padding: str,
    Targmax: DType,
    include_batch_in_index: bool,
) -> tuple[Value, Value]:
    """An index is a row-major offset into an image or, if asked, into the batch."""
    maxima, pixels = ops.max_pool_with_indices(
        NHWC.enter(x),
        NHWC.spatial(ksize, "window sizes"),
        strides=NHWC.spatial(strides, "strides"),
        padding=NHWC.padding(padding),
    )
    offsets = NHWC.leave(pixels) * x.shape[3] + ops.iota(x.shape[3])
    if include_batch_in_index:
        offsets = offsets + ops.positions(x.shape, 0) * dims.product(x.shape[1:])
    return NHWC.leave(maxima), ops.cast(offsets, Targmax)


@converters.add("Dilation2D")
def dilate(
    x: Value, filters: Value, *, strides: Sequence[int], rates: Sequence[int], padding: str
) -> Value:
    """Morphological dilation: the greatest sum of a pixel and a weight in each window."""
    require_rank(filters, 3)
    height, width, channels = filters.shape
    require_shape(x, (*x.shape[:3], channels), "images")
    steps = NHWC.spatial(strides, "strides"), NHWC.spatial(rates, "rates")
    kernel, rule = (height, width), NHWC.padding(padding)
    windows = ops.patches(NHWC.enter(x), kernel, *steps, rule)
    inside = ops.patches(ops.full([1, 1, *x.shape[1:3]], True, "bool"), kernel, *steps, rule)
    weights = ops.reshape(ops.move_axis(filters, 2, 0), [channels, height * width, 1, 1])
    sums = ops.where(inside, windows + weights, finite_range(x.dtype)[0])
    return NHWC.leave(ops.reduce("max", sums, [2]))


@converters.add("ExtractImagePatches", "ExtractVolumePatches")
def extract_patches(
    x: Value,
    *,
    ksizes: Sequence[int],
    strides: Sequence[int],
    padding: str,
    rates: Sequence[int] | None = None,
) -> Value:
    layout = Layout(len(ksizes), channels_last=True)
    windows = ops.patches(
        layout.enter(x),
        layout.spatial(ksizes, "window sizes"),
        layout.spatial(strides, "strides"),
        None if rates is None else layout.spatial(rates, "rates"),
        layout.padding(padding),
    )
    batch, channels, taps, *places = windows.shape
    windows = ops.transpose(windows, [0, *range(3, windows.rank), 2, 1])
    return ops.reshape(windows, [batch, *places, taps * channels])
