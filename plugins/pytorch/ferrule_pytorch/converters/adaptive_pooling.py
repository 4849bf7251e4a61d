"""Pooling to a given size. The windows cover the image, so they may differ in width and overlap."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from ferrule import ops
from ferrule.frontend import Context, ConverterMap
from ferrule.ir import Dim, Value, dims
from ferrule_pytorch.images import batched, batched_like

converters = ConverterMap()


@converters.add(
    *(f"aten::adaptive_avg_pool{axes}d" for axes in (1, 2, 3)),
    *(f"aten::_adaptive_avg_pool{axes}d" for axes in (2, 3)),
)
def adaptive_average_pool(x: Value, sizes: Sequence[Dim]) -> Value:
    if all(size == 1 for size in sizes):
        return ops.mean(x, range(-len(sizes), 0), keepdims=True)
    images = ops.widen(batched(x, len(sizes)))
    result = _pool("sum", images, sizes)
    count = ops.from_dims(1)
    for length, size in zip(images.shape[2:], sizes, strict=True):
        start, end = _bounds(length, size)
        count = ops.unsqueeze(count, [-1]) * (end - start)
    return batched_like(ops.cast(result / ops.cast(count, result.dtype), x.dtype), x)


@converters.add(*(f"aten::adaptive_max_pool{axes}d" for axes in (1, 2, 3)))
def adaptive_max_pool(x: Value, sizes: Sequence[Dim], *, context: Context) -> list[Value]:
    images = batched(x, len(sizes))
    maxima = _pool("max", images, sizes)
    results = [maxima, _find(maxima, images)] if context.wants(1) else [maxima]
    return [batched_like(result, x) for result in results]


def _pool(reduction: Literal["sum", "max"], x: Value, sizes: Sequence[Dim]) -> Value:
    """Windows of one width take the pooling kernel. Others are gathered, an axis at a time."""
    kernel = []
    for axis, size in enumerate(sizes, 2):
        length = x.shape[axis]
        width = length // size
        if size == 1:
            x, width = ops.reduce(reduction, x, [axis], keepdims=True), 1
        elif not isinstance(width, int) or width < 1 or width * size != length:
            at, inside = _taps(length, size)
            windows = ops.gather(x, at, axis)
            if reduction == "sum":
                windows = ops.where(_along(inside, axis, windows.rank), windows, 0)
            x, width = ops.reduce(reduction, windows, [axis + 1]), 1
        kernel.append(width)
    return ops.pool(reduction, x, kernel, strides=kernel) if max(kernel) > 1 else x


def _find(maxima: Value, x: Value) -> Value:
    """The offset of each maximum in its channel: of equal elements the first, of NaNs the last."""
    windows, offsets, rank = x, ops.from_dims(0), 2 * x.rank - 2
    taps = range(3, rank, 2)
    for tap, length, size in zip(taps, x.shape[2:], maxima.shape[2:], strict=True):
        at, _ = _taps(length, size)
        windows = ops.gather(windows, at, tap - 1)
        offsets = offsets * length + _along(at, tap - 1, rank)
    found = ops.equal(windows, ops.unsqueeze(maxima, taps))
    first = ops.reduce("min", ops.where(found, offsets, dims.product(x.shape[2:])), taps)
    last_nan = ops.reduce("max", ops.where(ops.is_nan(windows), offsets, 0), taps)
    return ops.where(ops.is_nan(maxima), last_nan, first)


def _bounds(length: Dim, size: Dim) -> tuple[Value, Value]:
    """Where each of `size` windows over `length` elements starts and ends."""
    index = ops.iota(size)
    return index * length // size, ((index + 1) * length + size - 1) // size


def _taps(length: Dim, size: Dim) -> tuple[Value, Value]:
    """The elements of each window, a row each, and which are not repeats that fill a short row."""
    start, end = (ops.unsqueeze(bound, [1]) for bound in _bounds(length, size))
    widest = dims.ceildiv(length + size - 1, dims.maximum(size, 1))
    at = start + ops.iota(widest)
    return ops.minimum(at, end - 1), at < end


def _along(table: Value, axis: int, rank: int) -> Value:
    """A matrix in a shape that broadcasts along `axis` and the next."""
    return ops.reshape(table, [*table.shape, *[1] * (rank - axis - 2)])
