"""Matrix products and convolutions. An image has its channels last, and so has a filter."""

from __future__ import annotations

import struct
from collections.abc import Mapping, Sequence
from typing import Any

from ferrule import ModelError, ops
from ferrule.frontend import Context, ConverterMap, choose
from ferrule.ir import Dim, Value
from ferrule_tflite.files import CUSTOM
from ferrule_tflite.floats import is_dynamic_range, rounded_to_bytes
from ferrule_tflite.windows import Window, channels_first, channels_last

converters = ConverterMap()


def _dense(x: Value, weights: Value, bias: Value | None, context: Context) -> Value:
    if is_dynamic_range(context):
        x = rounded_to_bytes(x, [-1])
    product = ops.matmul(x, ops.transpose(weights, [1, 0]))
    return product if bias is None else product + ops.reshape(bias, weights.shape[:1])


@converters.add("FULLY_CONNECTED")
def fully_connected(
    x: Value,
    weights: Value,
    bias: Value | None = None,
    *,
    weights_format: str,
    keep_num_dims: bool,
    context: Context,
) -> Value:
    choose("weights_format", weights_format, {"DEFAULT": None})
    rows = x if keep_num_dims else ops.reshape(x, [-1, weights.shape[-1]])
    return _dense(rows, weights, bias, context)


@converters.add("BATCH_MATMUL")
def batch_matmul(a: Value, b: Value, *, adj_x: bool, adj_y: bool, context: Context) -> Value:
    a, b = ops.move_axis(a, -1, -1 - adj_x), ops.move_axis(b, -1, -1 - adj_y)
    return ops.matmul(rounded_to_bytes(a, [-1]) if is_dynamic_range(context) else a, b)


def _convolve(
    x: Value, weights: Value, bias: Value | None, window: Window, context: Context
) -> Value:
    """`weights` are in Ferrule's order. The shapes alone tell the number of groups."""
    x, padding = channels_first(x), window.padding
    groups = x.shape[1] // weights.shape[1]
    if is_dynamic_range(context):  # an integer kernel cannot pad each image with its own zero point
        before, after = window.widths(x.shape[2:], weights.shape[2:])
        x, padding = ops.pad(x, [0, 0, *before], [0, 0, *after]), "valid"
        x = rounded_to_bytes(x, range(1, x.rank))
    result = ops.conv(
        x,
        weights,
        bias,
        strides=window.strides,
        dilations=window.dilations,
        padding=padding,
        groups=groups if isinstance(groups, int) else 1,
    )
    return channels_last(result)


@converters.add("CONV_2D")
def conv(
    x: Value, weights: Value, bias: Value | None = None, *, context: Context, **window: Any
) -> Value:
    """Where it is a product with each pixel, LiteRT rounds each pixel on its own."""
    moves = Window.read(**window)
    is_pointwise = weights.shape[1:] == (1, 1, x.shape[-1]) and moves.strides == (1, 1)
    if is_pointwise and is_dynamic_range(context):
        return _dense(x, ops.squeeze(weights, [1, 2]), bias, context)
    return _convolve(x, channels_first(weights), bias, moves, context)


@converters.add("DEPTHWISE_CONV_2D")
def depthwise_conv(
    x: Value, weights: Value, bias: Value | None = None, *, context: Context, **window: Any
) -> Value:
    return _convolve(x, ops.move_axis(weights, 3, 0), bias, Window.read(**window), context)


@converters.add("CONV_3D")
def conv_3d(
    x: Value, weights: Value, bias: Value | None = None, *, context: Context, **window: Any
) -> Value:
    return _convolve(
        x, ops.transpose(weights, [4, 3, 0, 1, 2]), bias, Window.read(**window), context
    )


def _transposed(
    x: Value, weights: Value, bias: Value | None, image: Sequence[Dim], window: Window
) -> Value:
    """The gradient of a convolution of an `image` of these sizes."""
    x, kernel = channels_first(x), weights.shape[2:]
    before, _ = window.widths(image, kernel)
    full = window.transposed_sizes(x.shape[2:], kernel)
    after = [whole - front - size for whole, front, size in zip(full, before, image, strict=True)]
    result = ops.conv_transpose(
        x, weights, bias, strides=window.strides, dilations=window.dilations, crop=(before, after)
    )
    return channels_last(result)


@converters.add("TRANSPOSE_CONV")
def conv_transpose(
    shape: Value, weights: Value, x: Value, bias: Value | None = None, **window: Any
) -> Value:
    image = ops.to_dims(shape, signed=False)[1:-1]
    return _transposed(x, ops.move_axis(weights, 3, 0), bias, image, Window.read(**window))


@converters.add("CONV_3D_TRANSPOSE")
def conv_3d_transpose(
    shape: Value, weights: Value, x: Value, bias: Value | None = None, **window: Any
) -> Value:
    image, weights = ops.to_dims(shape, signed=False)[1:-1], ops.transpose(weights, [4, 3, 0, 1, 2])
    return _transposed(x, weights, bias, image, Window.read(**window))


_MEDIAPIPE_PADDINGS: Mapping[int, str] = {1: "SAME", 2: "VALID"}


@converters.add(CUSTOM + "Convolution2DTransposeBias")
def mediapipe_conv_transpose(x: Value, weights: Value, bias: Value, *, options: bytes) -> Value:
    """Its options are a C structure."""
    if len(options) != struct.calcsize("<3i"):
        raise ModelError(f"its options have {len(options)} bytes, not 12")
    code, stride_w, stride_h = struct.unpack("<3i", options)
    padding = choose("padding", code, _MEDIAPIPE_PADDINGS)
    window = Window.read(padding=padding, stride_h=stride_h, stride_w=stride_w)
    image = window.transposed_sizes(x.shape[1:3], weights.shape[1:3])
    if padding == "SAME":
        image = [x.shape[1] * stride_h, x.shape[2] * stride_w]
    return _transposed(x, ops.move_axis(weights, 3, 0), bias, image, window)
