"""Convolution: plain, transposed and deformable, and the summing of windows into an image."""

from __future__ import annotations

from collections.abc import Sequence

from ferrule import ModelError, ops
from ferrule.frontend import ConverterMap
from ferrule.ir import Dim, Value, dims, require
from ferrule_onnx.windows import padding_of, require_kernel_shape, sized, widths_of

converters = ConverterMap()


@converters.add("Conv")
def conv(
    x: Value,
    weights: Value,
    bias: Value | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Sequence[int] | None = None,
    group: int = 1,
    kernel_shape: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> Value:
    require_kernel_shape(weights, kernel_shape)
    padding = padding_of(auto_pad, pads, x.rank - 2)
    return ops.conv(
        x, weights, bias, strides=strides, dilations=dilations, padding=padding, groups=group
    )


@converters.add("ConvTranspose")
def conv_transpose(
    x: Value,
    weights: Value,
    bias: Value | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Sequence[int] | None = None,
    group: int = 1,
    kernel_shape: Sequence[int] | None = None,
    output_padding: Sequence[int] | None = None,
    output_shape: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> Value:
    if x.rank < 3 or x.rank != weights.rank:
        raise ModelError(f"cannot convolve {x.type} with weights {weights.type}")
    require_kernel_shape(weights, kernel_shape)
    image, rank = x.shape[2:], x.rank - 2
    strides, dilations = sized("strides", strides, rank, 1), sized("dilations", dilations, rank, 1)
    extra = sized("output_padding", output_padding, rank, 0)
    axes = zip(image, weights.shape[2:], strides, dilations, extra, strict=True)
    full = [
        (size - 1) * stride + (width - 1) * dilation + 1 + more
        for size, width, stride, dilation, more in axes
    ]
    padding = padding_of(auto_pad, pads, rank)
    before: Sequence[Dim]
    after: Sequence[Dim]
    if output_shape:
        # Some exporters list the batch and the channels too.
        wanted = output_shape[2:] if len(output_shape) == x.rank else output_shape
        before, after = _crop_to(full, sized("output_shape", wanted, rank, 0), padding)
    elif padding in ("same_upper", "same_lower"):
        scaled = [size * stride for size, stride in zip(image, strides, strict=True)]
        before, after = _crop_to(full, scaled, padding)
    else:
        before, after = widths_of(None, rank) if isinstance(padding, str) else padding
    crop = before, [width - more for width, more in zip(after, extra, strict=True)]
    return ops.conv_transpose(
        x, weights, bias, strides=strides, dilations=dilations, crop=crop, groups=group
    )


def _crop_to(
    full: Sequence[Dim], wanted: Sequence[Dim], padding: ops.Padding
) -> tuple[list[Dim], list[Dim]]:
    """The widths that cut an image down evenly. One that is too small grows at its end."""
    excess = [size - target for size, target in zip(full, wanted, strict=True)]
    odd_one_in_front = int(padding != "same_upper")
    before = [dims.maximum(total + odd_one_in_front, 0) // 2 for total in excess]
    return before, [total - front for total, front in zip(excess, before, strict=True)]


@converters.add("Col2Im", since=18)
def col2im(
    columns: Value,
    image_shape: Value,
    block_shape: Value,
    *,
    dilations: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> Value:
    image, block = ops.to_dims(image_shape, signed=False), ops.to_dims(block_shape, signed=False)
    rank = len(image)
    if columns.rank != 3 or len(block) != rank:
        raise ModelError(f"{columns.type} does not hold blocks {block} of an image {image}")
    strides, dilations = sized("strides", strides, rank, 1), sized("dilations", dilations, rank, 1)
    before, after = widths_of(pads, rank)
    axes = zip(image, block, strides, dilations, before, after, strict=True)
    places, crop = [], []
    for size, width, stride, dilation, front, back in axes:
        slack = size + front + back - (width - 1) * dilation - 1
        places.append(dims.floordiv(slack, stride) + 1)
        crop.append(back - dims.mod(slack, stride))
    channels = dims.floordiv(columns.shape[1], dims.product(block))
    message = "columns of shape {} do not hold {} blocks of shape {}"
    fits = dims.equal(columns.shape[2], dims.product(places))
    require(fits, message, columns.shape, tuple(places), block)
    windows = ops.reshape(columns, [columns.shape[0], channels, *block, *places])
    return ops.overlap_add(windows, strides=strides, dilations=dilations, crop=(before, crop))


@converters.add("DeformConv", since=19)
def deform_conv(
    x: Value,
    weights: Value,
    offsets: Value,
    bias: Value | None = None,
    mask: Value | None = None,
    *,
    dilations: Sequence[int] | None = None,
    group: int = 1,
    kernel_shape: Sequence[int] | None = None,
    offset_group: int = 1,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> Value:
    require_kernel_shape(weights, kernel_shape)
    return ops.deform_conv(
        x,
        weights,
        offsets,
        bias,
        mask,
        strides=strides,
        dilations=dilations,
        padding=widths_of(pads, x.rank - 2),
        groups=group,
        offset_groups=offset_group,
    )
