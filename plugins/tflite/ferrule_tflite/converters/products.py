"""Matrix products and convolutions. An image has its channels last, and so has a filter."""

from __future__ import annotations

import dataclasses
import functools
import struct
from collections.abc import Sequence
from typing import Any

from ferrule import ModelError, ops
from ferrule.frontend import Context, ConverterMap, choose
from ferrule.ir import Value
from ferrule_tflite.files import CUSTOM
from ferrule_tflite.floats import is_dynamic_range, rounded_to_bytes
from ferrule_tflite.windows import Window, channels_first, channels_last

converters = ConverterMap()


def affine(x: Value, weights: Value, bias: Value | None = None) -> Value:
    """The product with a matrix that has a row for each output, and a bias."""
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
    x = x if keep_num_dims else ops.reshape(x, [-1, weights.shape[-1]])
    return affine(rounded_to_bytes(x, [-1]) if is_dynamic_range(context) else x, weights, bias)


@converters.add("BATCH_MATMUL")
def batch_matmul(a: Value, b: Value, *, adj_x: bool, adj_y: bool, context: Context) -> Value:
    a, b = ops.move_axis(a, -1, -1 - adj_x), ops.move_axis(b, -1, -1 - adj_y)
    return ops.matmul(rounded_to_bytes(a, [-1]) if is_dynamic_range(context) else a, b)


def _conv(
    order: Sequence[int],
    x: Value,
    weights: Value,
    bias: Value | None = None,
    *,
    context: Context,
    **options: Any,
) -> Value:
    """`order` takes the weights' axes to Ferrule's. The shapes alone tell the number of groups."""
    window, weights = Window.read(**options), ops.transpose(weights, order)
    is_pointwise = weights.shape[1:] == (x.shape[-1], 1, 1) and window.strides == (1, 1)
    if is_pointwise and is_dynamic_range(context):  # LiteRT then rounds each pixel on its own
        return affine(rounded_to_bytes(x, [-1]), ops.squeeze(weights, [2, 3]), bias)
    x, settings = channels_first(x), dataclasses.asdict(window)
    if is_dynamic_range(context):  # an integer kernel cannot pad each image with its own zero point
        before, after = window.widths(x.shape[2:], weights.shape[2:])
        x = rounded_to_bytes(ops.pad(x, [0, 0, *before], [0, 0, *after]), range(1, x.rank))
        settings["padding"] = "valid"
    groups = x.shape[1] // weights.shape[1]
    settings["groups"] = groups if isinstance(groups, int) else 1
    return channels_last(ops.conv(x, weights, bias, **settings))


def _conv_transpose(
    order: Sequence[int],
    shape: Value,
    weights: Value,
    x: Value,
    bias: Value | None = None,
    **options: Any,
) -> Value:
    """The gradient of a convolution of a tensor of this `shape`."""
    window, x, weights = Window.read(**options), channels_first(x), ops.transpose(weights, order)
    image, kernel = ops.to_dims(shape, signed=False)[1:-1], weights.shape[2:]
    before, _ = window.widths(image, kernel)
    full = window.transposed_sizes(x.shape[2:], kernel)
    after = [whole - front - size for whole, front, size in zip(full, before, image, strict=True)]
    result = ops.conv_transpose(
        x, weights, bias, strides=window.strides, dilations=window.dilations, crop=(before, after)
    )
    return channels_last(result)


converters.add("CONV_2D")(functools.partial(_conv, [0, 3, 1, 2]))
converters.add("DEPTHWISE_CONV_2D")(functools.partial(_conv, [3, 0, 1, 2]))
converters.add("CONV_3D")(functools.partial(_conv, [4, 3, 0, 1, 2]))
converters.add("TRANSPOSE_CONV")(functools.partial(_conv_transpose, [3, 0, 1, 2]))
converters.add("CONV_3D_TRANSPOSE")(functools.partial(_conv_transpose, [4, 3, 0, 1, 2]))


@converters.add(CUSTOM + "Convolution2DTransposeBias")
def mediapipe_conv_transpose(x: Value, weights: Value, bias: Value, *, options: bytes) -> Value:
    """Its options are a C structure."""
    if len(options) != struct.calcsize("<3i"):
        raise ModelError(f"its options have {len(options)} bytes, not 12")
    code, stride_w, stride_h = struct.unpack("<3i", options)
    window: dict[str, Any] = {"stride_h": stride_h, "stride_w": stride_w}
    window["padding"] = choose("padding", code, {1: "SAME", 2: "VALID"})
    image = Window.read(**window).transposed_sizes(x.shape[1:3], weights.shape[1:3])
    if window["padding"] == "SAME":
        image = [x.shape[1] * stride_h, x.shape[2] * stride_w]
    shape = ops.from_dims([x.shape[0], *image, weights.shape[0]])
    return _conv_transpose([3, 0, 1, 2], shape, weights, x, bias, **window)
