"""Pooling, resizing and regrouping the pixels of images."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from ferrule import ModelError, ops
from ferrule.frontend import Context, ConverterMap, choose
from ferrule.ir import FLOAT32, FLOAT64, INT64, Kind, Shape, Value, dims, kind
from ferrule_tflite.floats import dequantized, node_of, stored
from ferrule_tflite.windows import Window, channels_first, channels_last

converters, verbatim = ConverterMap(), ConverterMap()

_TIES_AWAY = 1 - 2**-20
"""A scale that moves a tie away from zero, and no other mean of up to 2,048 bytes past one."""


def _pool(
    function: Callable[..., Value], x: Value, *, filter_h: int, filter_w: int, **options: Any
) -> Value:
    window, kernel = Window.read(**options), (filter_h, filter_w)
    pooled = function(channels_first(x), kernel, strides=window.strides, padding=window.padding)
    return channels_last(pooled)


converters.add("MAX_POOL_2D")(functools.partial(_pool, functools.partial(ops.pool, "max")))


@converters.add("L2_POOL_2D")
def l2_pool(x: Value, **options: Any) -> Value:
    return ops.sqrt(_pool(ops.average_pool, x * x, **options))


@verbatim.add("AVERAGE_POOL_2D")
def average_pool(x: Value, *, fused_activation: str, context: Context, **options: Any) -> Value:
    """LiteRT averages the codes themselves. Ties are common there, so they must go its way."""
    (result,) = node_of(context).results
    if kind(x.dtype) is Kind.FLOAT:
        return stored(_pool(ops.average_pool, x, **options), result, fused_activation)
    means = _pool(ops.average_pool, ops.cast(x, FLOAT32), **options)
    codes = ops.quantize(means, _TIES_AWAY, None, x.dtype)
    return stored(dequantized(codes, result), result, fused_activation)


@converters.add("LOCAL_RESPONSE_NORMALIZATION")
def normalize_locally(x: Value, *, radius: int, **constants: float) -> Value:
    return channels_last(ops.local_response_norm(channels_first(x), radius, radius, **constants))


_ALIGNMENTS = "(align_corners, half_pixel_centers)"
_BILINEAR = {
    (False, False): ops.Resampling("linear", "origin", float32_ratio=True),
    (False, True): ops.Resampling("linear", "half_pixel", float32_ratio=True),
    (True, False): ops.Resampling("linear", "corners"),
}
_NEAREST = {
    (False, False): ops.Resampling("nearest", "origin", "floor", float32_ratio=True),
    (False, True): ops.Resampling("nearest", "half_pixel_unshifted", "floor", float32_ratio=True),
    (True, False): None,
}


def _resize(x: Value, size: Value, how: ops.Resampling) -> Value:
    height, width = ops.to_dims(size, signed=False)
    return channels_last(ops.resize(channels_first(x), {2: height, 3: width}, how))


@converters.add("RESIZE_BILINEAR")
def resize_bilinear(
    x: Value, size: Value, *, align_corners: bool, half_pixel_centers: bool
) -> Value:
    return _resize(x, size, choose(_ALIGNMENTS, (align_corners, half_pixel_centers), _BILINEAR))


@converters.add("RESIZE_NEAREST_NEIGHBOR")
def resize_nearest(
    x: Value, size: Value, *, align_corners: bool, half_pixel_centers: bool
) -> Value:
    """Between aligned corners, the rounding of a ratio to float32 decides which way a tie goes."""
    if how := choose(_ALIGNMENTS, (align_corners, half_pixel_centers), _NEAREST):
        return _resize(x, size, how)
    for axis, count in zip((1, 2), ops.to_dims(size, signed=False), strict=True):
        ratio = ops.as_value(x.shape[axis] - 1, FLOAT32) / dims.maximum(count - 1, 1)
        places = ops.cast(ops.cast(ops.iota(count), FLOAT32) * ratio, FLOAT64)
        x = ops.gather(x, ops.cast(places + 0.5, INT64), axis)
    return x


@converters.add("DEPTH_TO_SPACE")
def depth_to_space(x: Value, *, block_size: int) -> Value:
    return channels_last(ops.depth_to_space(channels_first(x), block_size))


@converters.add("SPACE_TO_DEPTH")
def space_to_depth(x: Value, *, block_size: int) -> Value:
    return channels_last(ops.space_to_depth(channels_first(x), block_size))


def _in_blocks(
    function: Callable[[Value, Shape, Shape, Shape], Value], x: Value, block: Value, widths: Value
) -> Value:
    if widths.shape != (*block.shape, 2):
        raise ModelError(f"{widths.type} does not have two widths for each size of {block.type}")
    sides = ops.to_dims(widths, signed=False)
    return function(x, ops.to_dims(block, signed=False), sides[::2], sides[1::2])


converters.add("BATCH_TO_SPACE_ND")(functools.partial(_in_blocks, ops.batch_to_space))
converters.add("SPACE_TO_BATCH_ND")(functools.partial(_in_blocks, ops.space_to_batch))
