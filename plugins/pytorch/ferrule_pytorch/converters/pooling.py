"""Pooling over windows of a fixed size, and its partial inverse."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from ferrule import UnsupportedError, ops
from ferrule.frontend import Context, ConverterMap
from ferrule.ir import Dim, Value, dims, require
from ferrule_pytorch.semantics.images import batched, batched_like, per_axis

converters = ConverterMap()


def max_pool(
    axes: int,
    x: Value,
    kernel: Sequence[Dim],
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    ceil_mode: bool,
    *,
    context: Context,
) -> list[Value]:
    images, pads = batched(x, axes), per_axis(padding, axes)
    window, strides = _window(kernel, stride, axes)
    gaps = per_axis(dilation, axes)
    widths = ops.window_padding(
        images.shape[2:], window, strides, gaps, (pads, pads), ceil_mode=ceil_mode
    )
    if not context.wants(1):
        maxima = ops.pool("max", images, window, strides=strides, dilations=gaps, padding=widths)
        return [batched_like(maxima, x)]
    results = ops.max_pool_with_indices(
        images, window, strides=strides, dilations=gaps, padding=widths
    )
    return [batched_like(result, x) for result in results]


def average_pool(
    axes: int,
    x: Value,
    kernel: Sequence[Dim],
    stride: Sequence[int],
    padding: Sequence[int],
    ceil_mode: bool,
    count_padding: bool,
    divisor: int | None = None,
) -> Value:
    images, pads = batched(x, axes), per_axis(padding, axes)
    if tuple(kernel) == images.shape[2:] and not any(pads) and divisor is None:
        return ops.mean(x, range(-axes, 0), keepdims=True)
    window, strides = _window(kernel, stride, axes)
    if divisor is None:
        result = ops.average_pool(
            images,
            window,
            strides=strides,
            padding=(pads, pads),
            ceil_mode=ceil_mode,
            count_padding=count_padding,
        )
        return batched_like(result, x)
    wide = ops.widen(images)
    sums = ops.pool("sum", wide, window, strides=strides, padding=(pads, pads), ceil_mode=ceil_mode)
    return batched_like(ops.cast(sums / divisor, x.dtype), x)


def _window(kernel: Sequence[Dim], stride: Sequence[int], axes: int) -> tuple[list[int], list[int]]:
    """The window and its strides, which by default let no two windows overlap."""
    widths = [width for width in kernel if isinstance(width, int)]
    if len(widths) < len(kernel):
        raise UnsupportedError(
            f"the window {tuple(kernel)} must be fixed; an adaptive pool's is free"
        )
    return per_axis(widths, axes), per_axis(stride or widths, axes)


for _axes in (1, 2, 3):
    converters.add(f"aten::max_pool{_axes}d", f"aten::max_pool{_axes}d_with_indices")(
        functools.partial(max_pool, _axes)
    )
    converters.add(f"aten::avg_pool{_axes}d")(functools.partial(average_pool, _axes))


@converters.add("aten::max_unpool2d", "aten::max_unpool3d")
def max_unpool(
    x: Value, indices: Value, image: Sequence[Dim], *_stride_and_padding: Sequence[int]
) -> Value:
    planes, pooled = x.shape[: -len(image)], dims.product(x.shape[-len(image) :])
    fits = dims.all_of(*map(dims.equal, indices.shape, x.shape))
    require(fits, "indices of shape {} do not fit values of shape {}", indices.shape, x.shape)
    zeros = ops.full([*planes, dims.product(image)], 0, x.dtype)
    indices = ops.wrap_index(indices, dims.product(image), from_end=False)
    indices, x = (ops.reshape(item, [*planes, pooled]) for item in (indices, x))
    return ops.reshape(ops.scatter_elements(zeros, indices, x, -1), [*planes, *image])
