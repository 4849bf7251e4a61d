"""Convolutions and their transposes. A filter is `[*window, input channels, output channels]`."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ferrule import ModelError, ops
from ferrule.frontend import ConverterMap
from ferrule.ir import Dim, Shape, Value, dims
from ferrule_tensorflow.converters.blocks import batch_to_space, space_to_batch
from ferrule_tensorflow.converters.resizing import resize_bilinear
from ferrule_tensorflow.converters.slicing import mirror_pad
from ferrule_tensorflow.dilation import DILATED_CONVOLUTION
from ferrule_tensorflow.operands import require_rank, require_shape, sizes_in, widths_in
from ferrule_tensorflow.windows import Layout

converters = ConverterMap()


@dataclass(frozen=True)
class _Convolution:
    """A convolution's attributes, in Ferrule's terms."""

    layout: Layout
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    padding: ops.Padding
    depthwise: bool

    def __call__(self, x: Value, filters: Value) -> Value:
        x, weights = self.layout.enter(x), self._weights(filters)
        result = ops.conv(
            x,
            weights,
            strides=self.strides,
            dilations=self.dilations,
            padding=self.padding,
            groups=_groups(x.shape[1], weights),
        )
        return self.layout.leave(result)

    def transposed(self, x: Value, filters: Value, channels: Dim, image: Sequence[Dim]) -> Value:
        """The gradient of a convolution of `channels` by `image`, whose result is like `x`."""
        x, weights = self.layout.enter(x), self._weights(filters)
        kernel = weights.shape[2:]
        before, after = ops.window_padding(
            image, kernel, self.strides, self.dilations, self.padding
        )
        places, excess = [], []
        for axis, (size, stride) in enumerate(zip(image, self.strides, strict=True)):
            reach = (kernel[axis] - 1) * self.dilations[axis] + 1
            places.append((before[axis] + size + after[axis] - reach) // stride + 1)
            excess.append((x.shape[2 + axis] - 1) * stride + reach - before[axis] - size)
        require_shape(x, (*x.shape[:2], *places), "input, with its channels first,")
        result = ops.conv_transpose(
            x,
            weights,
            strides=self.strides,
            dilations=self.dilations,
            crop=(before, excess),
            groups=_groups(channels, weights),
        )
        return self.layout.leave(result)

    def _weights(self, filters: Value) -> Value:
        require_rank(filters, self.layout.rank)
        if self.depthwise:
            *kernel, channels, multiplier = filters.shape
            filters = ops.reshape(filters, [*kernel, 1, channels * multiplier])
        return ops.transpose(filters, [-1, -2, *range(filters.rank - 2)])


def _groups(channels: Dim, weights: Value) -> int:
    """The shapes alone tell the number of groups. Where they are free, there must be one."""
    groups = channels // weights.shape[1]
    return groups if isinstance(groups, int) else 1


def _read(
    rank: int | None = None,
    *,
    strides: Sequence[int],
    padding: str,
    data_format: str,
    dilations: Sequence[int],
    explicit_paddings: Sequence[int] = (),
    depthwise: bool = False,
) -> _Convolution:
    layout = Layout.named(data_format, rank)
    return _Convolution(
        layout,
        layout.spatial(strides, "strides"),
        layout.spatial(dilations or [1] * layout.rank, "dilations"),
        layout.padding(padding, explicit_paddings),
        depthwise,
    )


def _with_channels(x: Value, layout: Layout, channels: Dim) -> Value:
    """`x` with a free number of channels replaced by the one that it must have."""
    return ops.reshape(x, ops.place_on_axes([layout.channel_axis], [channels], x.shape))


@converters.add("Conv2D", "Conv3D")
def convolve(x: Value, filters: Value, **attributes: Any) -> Value:
    return _read(**attributes)(x, filters)


@converters.add("FusedPadConv2D")
def pad_and_convolve(
    x: Value, paddings: Value, filters: Value, *, mode: str, strides: Sequence[int], padding: str
) -> Value:
    """`optimize_for_inference` writes this op and the next."""
    convolution = _read(strides=strides, padding=padding, data_format="NHWC", dilations=())
    return convolution(mirror_pad(x, paddings, mode=mode), filters)


@converters.add("FusedResizeAndPadConv2D")
def resize_pad_and_convolve(
    x: Value, size: Value, *operands: Value, resize_align_corners: bool, **attributes: Any
) -> Value:
    resized = resize_bilinear(x, size, align_corners=resize_align_corners, half_pixel_centers=False)
    return pad_and_convolve(ops.cast(resized, x.dtype), *operands, **attributes)


@converters.add("DepthwiseConv2dNative")
def convolve_depthwise(x: Value, filters: Value, **attributes: Any) -> Value:
    convolution = _read(depthwise=True, **attributes)
    return convolution(_with_channels(x, convolution.layout, filters.shape[-2]), filters)


@converters.add("Conv")
def convolve_any_rank(
    x: Value, filters: Value, *, batch_dims: int, groups: int, **attributes: Any
) -> Value:
    convolution, batch = _read(filters.rank, **attributes), x.shape[:batch_dims]
    images = ops.reshape(x, [dims.product(batch), *x.shape[batch_dims:]])
    images = _with_channels(images, convolution.layout, groups * filters.shape[-2])
    result = convolution(images, filters)
    return ops.reshape(result, [*batch, *result.shape[1:]])


@converters.add("Conv2DBackpropInput", "Conv3DBackpropInputV2")
def convolve_transposed(input_sizes: Value, filters: Value, x: Value, **attributes: Any) -> Value:
    """`input_sizes` is the shape of the result, or only its height and width."""
    convolution, image = _read(**attributes), sizes_in(input_sizes)
    channels = filters.shape[-2]
    if len(image) != x.rank - 2:
        batch, given, *rest = convolution.layout.reordered(image, "input_sizes")
        require_shape(x, (batch, *x.shape[1:]), "input")
        channels, image = channels if convolution.depthwise else given, tuple(rest)
    result = convolution.transposed(x, filters, channels, image)
    shape = ops.place_on_axes([convolution.layout.channel_axis], [channels], result.shape)
    require_shape(result, shape, "result")
    return result


converters.add("DepthwiseConv2dNativeBackpropInput")(
    functools.partial(convolve_transposed, depthwise=True)
)


@converters.add(DILATED_CONVOLUTION)
def convolve_in_blocks(
    x: Value,
    block_shape: Value,
    paddings: Value,
    filters: Value,
    last_block_shape: Value,
    crops: Value,
    new_axis: Value | None = None,
    *,
    squeeze_dims: Sequence[int] = (),
    **attributes: Any,
) -> Value:
    """A chain that `fold_dilations` has found. One that is no dilation runs as it is."""
    convolution = _read(**attributes)
    added = () if new_axis is None else ops.to_ints(new_axis, "new axis")

    def run(chosen: _Convolution, images: Value) -> Value:
        images = ops.unsqueeze(images, added)
        if chosen.depthwise:
            images = _with_channels(images, chosen.layout, filters.shape[-2])
        return ops.squeeze(chosen(images, filters), squeeze_dims)

    block = sizes_in(block_shape)
    rank = convolution.layout.rank
    axes = ops.normalize_axes(added, rank)
    if block == sizes_in(last_block_shape) and axes == ops.normalize_axes(squeeze_dims, rank):
        sides = zip(widths_in(paddings, len(block)), widths_in(crops, len(block)), strict=True)
        net = [[p - c for p, c in zip(*side, strict=True)] for side in sides]
        grown = [_spread_over_axes([dims.maximum(w, 0) for w in side], x, 0) for side in net]
        dilated = _dilated(convolution, _spread_over_axes(block, x, 1), grown, axes)
        if dilated is not None:
            cut = (_spread_over_axes([dims.minimum(w, 0) for w in side], x, 0) for side in net)
            return ops.pad(run(dilated, x), next(cut), next(cut))
    result = run(convolution, space_to_batch(x, block_shape, paddings))
    return batch_to_space(result, last_block_shape, crops)


def _spread_over_axes(items: Sequence[Dim], x: Value, neutral: int) -> Shape:
    """Numbers for the axes that follow the batch, with `neutral` for all the other axes of `x`."""
    if len(items) >= x.rank:
        raise ModelError(f"{x.type} does not have {len(items)} axes after its batch")
    return (neutral, *items, *[neutral] * (x.rank - 1 - len(items)))


def _dilated(
    plain: _Convolution, block: Sequence[Dim], widths: Sequence[Sequence[Dim]], added: Sequence[int]
) -> _Convolution | None:
    """The convolution that does the work of a `plain` one on blocks, if there is one.

    `block` and `widths` have an entry for each axis but those that are `added` for the convolution.
    """
    if plain.padding != "valid" or set(plain.strides + plain.dilations) != {1} or 0 in added:
        return None
    if len(block) + len(added) != plain.layout.rank:
        raise ModelError(f"it convolves a tensor of rank {len(block) + len(added)}")
    rows = list(zip(block, *widths, strict=True))
    for axis in added:
        rows.insert(axis, (1, 0, 0))
    _, channels, *image = plain.layout.reordered(rows, "blocks")
    steps, before, after = zip(*image, strict=True)
    if channels != (1, 0, 0) or not all(isinstance(step, int) for step in steps):
        return None
    return dataclasses.replace(plain, dilations=steps, padding=(before, after))
