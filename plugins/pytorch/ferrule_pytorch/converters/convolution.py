"""Convolution and its transpose, and the unfolding and folding of windows."""

from __future__ import annotations

from collections.abc import Sequence

from ferrule import ModelError, ops
from ferrule.frontend import ConverterMap
from ferrule.ir import Dim, Value, dims
from ferrule_pytorch.semantics.images import batched, batched_like, per_axis

converters = ConverterMap()

_PADDING_RULES: dict[str, ops.Padding] = {"valid": "valid", "same": "same_upper"}


@converters.add(
    *(f"aten::conv{axes}d{overload}" for axes in (1, 2, 3) for overload in ("", ".padding")),
    "aten::_convolution_mode",
)
def conv(
    x: Value,
    weight: Value,
    bias: Value | None,
    stride: Sequence[int],
    padding: Sequence[Dim] | str,
    dilation: Sequence[int],
    groups: int,
) -> Value:
    axes = weight.rank - 2
    result = ops.conv(
        batched(x, axes),
        weight,
        bias,
        strides=per_axis(stride, axes),
        dilations=per_axis(dilation, axes),
        padding=_padding(padding, axes),
        groups=groups,
    )
    return batched_like(result, x)


def _padding(padding: Sequence[Dim] | str, axes: int) -> ops.Padding:
    if not isinstance(padding, str):
        return per_axis(padding, axes), per_axis(padding, axes)
    if padding not in _PADDING_RULES:
        raise ModelError(f"padding cannot be {padding!r}")
    return _PADDING_RULES[padding]


@converters.add(
    "aten::conv_transpose1d", "aten::conv_transpose2d.input", "aten::conv_transpose3d.input"
)
def conv_transpose(
    x: Value,
    weight: Value,
    bias: Value | None,
    stride: Sequence[int],
    padding: Sequence[Dim],
    output_padding: Sequence[Dim],
    groups: int,
    dilation: Sequence[int],
) -> Value:
    axes = weight.rank - 2
    before, extras = per_axis(padding, axes), per_axis(output_padding, axes)
    result = ops.conv_transpose(
        batched(x, axes),
        weight,
        bias,
        strides=per_axis(stride, axes),
        dilations=per_axis(dilation, axes),
        crop=(before, [width - extra for width, extra in zip(before, extras, strict=True)]),
        groups=groups,
    )
    return batched_like(result, x)


@converters.add("aten::convolution", "aten::_convolution", "aten::_convolution.deprecated")
def convolution(
    x: Value,
    weight: Value,
    bias: Value | None,
    stride: Sequence[int],
    padding: Sequence[Dim],
    dilation: Sequence[int],
    transposed: bool,
    output_padding: Sequence[Dim],
    groups: int,
    *_cudnn_flags: bool,
) -> Value:
    if transposed:
        return conv_transpose(x, weight, bias, stride, padding, output_padding, groups, dilation)
    return conv(x, weight, bias, stride, padding, dilation, groups)


@converters.add("aten::conv_tbc")
def conv_time_first(x: Value, weight: Value, bias: Value, pad: int) -> Value:
    x, weight = ops.transpose(x, [1, 2, 0]), ops.transpose(weight, [2, 1, 0])
    return ops.transpose(ops.conv(x, weight, bias, padding=([pad], [pad])), [2, 0, 1])


@converters.add("aten::im2col")
def unfold(
    x: Value,
    kernel: Sequence[int],
    dilation: Sequence[int],
    padding: Sequence[int],
    stride: Sequence[int],
) -> Value:
    windows = ops.patches(batched(x, 2), kernel, stride, dilation, (padding, padding))
    _, channels, taps, *places = windows.shape
    return ops.reshape(windows, [*x.shape[:-3], channels * taps, dims.product(places)])


@converters.add("aten::col2im")
def fold(
    x: Value,
    image: Sequence[Dim],
    kernel: Sequence[int],
    dilation: Sequence[int],
    padding: Sequence[int],
    stride: Sequence[int],
) -> Value:
    places, after = [], []
    for size, width, gap, pad, step in zip(image, kernel, dilation, padding, stride, strict=True):
        slack = size + 2 * pad - (width - 1) * gap - 1
        places.append(slack // step + 1)
        after.append(pad - slack % step)  # the last window may stop short of the edge
    batch, depth, _ = batched(x, 1).shape
    windows = ops.reshape(x, [batch, depth // dims.product(kernel), *kernel, *places])
    result = ops.overlap_add(windows, strides=stride, dilations=dilation, crop=(padding, after))
    return ops.reshape(result, [*x.shape[:-2], result.shape[1], *image])
