"""Pooling over windows and over whole images, and its partial inverse."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ferrule import ModelError, ops
from ferrule.frontend import Context, ConverterMap
from ferrule.ir import Shape, Value, dims, require
from ferrule_onnx.windows import padding_of, sized, widths_of

converters = ConverterMap()


@converters.add("MaxPool")
def max_pool(
    x: Value,
    *,
    context: Context,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    storage_order: int = 0,
    strides: Sequence[int] | None = None,
) -> Value | list[Value]:
    widths = ops.window_padding(
        x.shape[2:],
        kernel_shape,
        strides,
        dilations,
        padding_of(auto_pad, pads, len(kernel_shape)),
        ceil_mode=bool(ceil_mode),
    )
    if not context.wants(1):
        return ops.pool(
            "max", x, kernel_shape, strides=strides, dilations=dilations, padding=widths
        )
    maxima, offsets = ops.max_pool_with_indices(
        x, kernel_shape, strides=strides, dilations=dilations, padding=widths
    )
    if storage_order:
        offsets = _column_major(offsets, x.shape[2:])
    planes = ops.positions(x.shape, 0) * x.shape[1] + ops.positions(x.shape, 1)
    return [maxima, planes * dims.product(x.shape[2:]) + offsets]


def _column_major(offsets: Value, image: Shape) -> Value:
    """Row-major offsets into an image, counted with its first axis running fastest instead."""
    result = offsets % image[-1]
    for size, inner in zip(image[-2::-1], image[:0:-1], strict=True):
        offsets = offsets // inner
        result = result * size + offsets % size
    return result


@converters.add("AveragePool")
def average_pool(
    x: Value,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> Value:
    return ops.average_pool(
        x,
        kernel_shape,
        strides=strides,
        dilations=dilations,
        padding=padding_of(auto_pad, pads, len(kernel_shape)),
        ceil_mode=bool(ceil_mode),
        count_padding=bool(count_include_pad),
    )


@converters.add("LpPool")
def lp_pool(
    x: Value,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Sequence[int] | None = None,
    p: float = 2,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> Value:
    def window_sums(powers: Value) -> Value:
        return ops.pool(
            "sum",
            powers,
            kernel_shape,
            strides=strides,
            dilations=dilations,
            padding=padding_of(auto_pad, pads, len(kernel_shape)),
            ceil_mode=bool(ceil_mode),
        )

    return _norm(x, p, window_sums)


@converters.add("GlobalMaxPool")
def global_max_pool(x: Value) -> Value:
    return ops.reduce("max", x, range(2, x.rank), keepdims=True)


@converters.add("GlobalAveragePool")
def global_average_pool(x: Value) -> Value:
    return ops.mean(x, range(2, x.rank), keepdims=True)


@converters.add("GlobalLpPool")
def global_lp_pool(x: Value, *, p: float = 2) -> Value:
    return _norm(x, p, lambda powers: ops.reduce("sum", powers, range(2, x.rank), keepdims=True))


def _norm(x: Value, p: float, add_up: Callable[[Value], Value]) -> Value:
    if p <= 0:
        raise ModelError(f"p must be positive, not {p}")
    wide = ops.widen(x)
    norm = ops.sqrt(add_up(wide * wide)) if p == 2 else add_up(abs(wide) ** p) ** (1 / p)
    return ops.cast(norm, x.dtype)


@converters.add("MaxUnpool", since=9)
def max_unpool(
    x: Value,
    indices: Value,
    output_shape: Value | None = None,
    *,
    kernel_shape: Sequence[int],
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> Value:
    rank = len(kernel_shape)
    if not x.rank == indices.rank == rank + 2:
        raise ModelError(f"{x.type} and {indices.type} are not pooled over {rank} axes")
    steps = sized("strides", strides, rank, 1)
    axes = zip(x.shape[2:], kernel_shape, steps, *widths_of(pads, rank), strict=True)
    image = [(size - 1) * step + width - front - back for size, width, step, front, back in axes]
    shape = (*x.shape[:2], *image)
    if output_shape is not None:
        shape = ops.to_dims(output_shape, signed=False)
        same_planes = dims.all_of(*map(dims.equal, shape, x.shape[:2]))
        require(
            same_planes if len(shape) == x.rank else 0, "cannot unpool {} to {}", x.shape, shape
        )
    zeros = ops.full([dims.product(shape)], 0, x.dtype)
    return ops.reshape(ops.scatter_nd(zeros, ops.unsqueeze(indices, [-1]), x), shape)
