"""Convolution and pooling."""

from __future__ import annotations

from collections.abc import Sequence

from ferrule import UnsupportedError, ops
from ferrule.frontend import Context, ConverterMap, choose
from ferrule.ir import Dim, Value

converters = ConverterMap()

_OF_THE_WEIGHTS = ("filters", "kernel_size")


def _each_rank(pattern: str) -> list[str]:
    return [pattern.format(rank) for rank in (1, 2, 3)]


def require_channels_first(data_format: str) -> None:
    choose("data_format", data_format, {"channels_first": None})


@converters.add(*_each_rank("conv{}d"), ignores=_OF_THE_WEIGHTS)
def conv(
    x: Value,
    weight: Value,
    *,
    strides: Sequence[int],
    dilation_rate: Sequence[int],
    padding_before: Sequence[Dim],
    groups: int,
    data_format: str,
) -> Value:
    require_channels_first(data_format)
    padding = (padding_before, padding_before)
    return ops.conv(
        x, weight, strides=strides, dilations=dilation_rate, padding=padding, groups=groups
    )


@converters.add(*_each_rank("deconv{}d"), ignores=_OF_THE_WEIGHTS)
def deconv(
    x: Value,
    weight: Value,
    *,
    strides: Sequence[int],
    dilation_rate: Sequence[int],
    padding_before: Sequence[Dim],
    output_padding: Sequence[Dim],
    groups: int,
    data_format: str,
) -> Value:
    require_channels_first(data_format)
    after = [width - extra for width, extra in zip(padding_before, output_padding, strict=True)]
    return ops.conv_transpose(
        x,
        weight,
        strides=strides,
        dilations=dilation_rate,
        crop=(padding_before, after),
        groups=groups,
    )


@converters.add(*_each_rank("max_pool_{}d"), ignores=["return_indices"])
def max_pool(
    x: Value,
    *,
    kernel_size: Sequence[Dim],
    stride: Sequence[Dim],
    padding: Sequence[Dim],
    dilation: Sequence[int],
    ceil_mode: bool,
    data_format: str,
    context: Context,
) -> Sequence[Value]:
    require_channels_first(data_format)
    kernel, strides = _fixed(kernel_size), _fixed(stride)
    widths = ops.window_padding(
        x.shape[2:], kernel, strides, dilation, (padding, padding), ceil_mode=ceil_mode
    )
    if context.wants(1):
        return ops.max_pool_with_indices(
            x, kernel, strides=strides, dilations=dilation, padding=widths
        )
    return [ops.pool("max", x, kernel, strides=strides, dilations=dilation, padding=widths)]


@converters.add(*_each_rank("avg_pool_{}d"))
def average_pool(
    x: Value,
    *,
    kernel_size: Sequence[Dim],
    stride: Sequence[Dim],
    padding: Sequence[Dim],
    ceil_mode: bool,
    count_include_pad: bool,
    divisor_override: int,
    data_format: str,
) -> Value:
    require_channels_first(data_format)
    is_padded = any(width != 0 for width in padding)
    if tuple(kernel_size) == x.shape[2:] and not is_padded and not divisor_override:
        return ops.mean(x, range(2, x.rank), keepdims=True)
    kernel, strides, widths = _fixed(kernel_size), _fixed(stride), (padding, padding)
    if divisor_override:
        sums = ops.pool("sum", x, kernel, strides=strides, padding=widths, ceil_mode=ceil_mode)
        return sums / divisor_override
    return ops.average_pool(
        x,
        kernel,
        strides=strides,
        padding=widths,
        ceil_mode=ceil_mode,
        count_padding=count_include_pad,
    )


def _fixed(sizes: Sequence[Dim]) -> list[int]:
    fixed = [size for size in sizes if isinstance(size, int)]
    if len(fixed) < len(sizes):
        raise UnsupportedError("its window follows a free size; only an adaptive pool's can")
    return fixed


@converters.add(*_each_rank("adaptive_avg_pool{}d"))
def adaptive_average_pool(x: Value, *, output_size: Sequence[Dim]) -> Value:
    return ops.adaptive_average_pool(x, output_size)


@converters.add(*_each_rank("adaptive_max_pool{}d"))
def adaptive_max_pool(x: Value, *, output_size: Sequence[Dim]) -> Sequence[Value]:
    return ops.adaptive_max_pool(x, output_size)


@converters.add("unfold")
def unfold(
    x: Value,
    *,
    kernel_size: Sequence[int],
    strides: Sequence[int],
    dilation_rate: Sequence[int],
    padding: Sequence[Dim],
    data_format: str,
) -> Value:
    require_channels_first(data_format)
    windows = ops.patches(x, kernel_size, strides, dilation_rate, (padding, padding))
    batch, channels, taps, height, width = windows.shape
    return ops.reshape(windows, [batch, channels * taps, height * width])
