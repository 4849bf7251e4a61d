"""Pooling to a given size. The windows cover the image, so they may differ in width and overlap."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from ferrule.errors import ModelError
from ferrule.ir import Dim, Value, dims
from ferrule.ops.basic.casting import cast, recast
from ferrule.ops.basic.elementwise import equal, is_nan, minimum, where, widen
from ferrule.ops.basic.literals import from_dims
from ferrule.ops.basic.movement import reshape
from ferrule.ops.nn.pooling import pool
from ferrule.ops.tensor.creation import iota
from ferrule.ops.tensor.indexing import gather
from ferrule.ops.tensor.reduction import mean, reduce
from ferrule.ops.tensor.shaping import unsqueeze


def adaptive_average_pool(x: Value, sizes: Sequence[Dim]) -> Value:
    """The means of windows that bring `[N, C, ...]` to `[N, C, *sizes]`."""
    _check_rank(x, sizes)
    if all(size == 1 for size in sizes):
        return mean(x, range(2, x.rank), keepdims=True)
    sums, count = _pool("sum", widen(x), sizes), from_dims(1)
    for length, size in zip(x.shape[2:], sizes, strict=True):
        start, end = _bounds(length, size)
        count = unsqueeze(count, [-1]) * (end - start)
    return recast(sums / cast(count, sums.dtype), x.dtype)


def adaptive_max_pool(x: Value, sizes: Sequence[Dim]) -> tuple[Value, Value]:
    """The maxima of those windows, and the row-major offset of each within its channel."""
    _check_rank(x, sizes)
    maxima = _pool("max", x, sizes)
    return maxima, _find(maxima, x)


def _check_rank(x: Value, sizes: Sequence[Dim]) -> None:
    if not sizes or x.rank != 2 + len(sizes):
        raise ModelError(f"cannot pool {x.type} to an image of {tuple(sizes)}")


def _pool(reduction: Literal["sum", "max"], x: Value, sizes: Sequence[Dim]) -> Value:
    """Windows of one width take the pooling kernel. Others are gathered, an axis at a time."""
    kernel = []
    for axis, size in enumerate(sizes, 2):
        length = x.shape[axis]
        width = length // size
        if size == 1:
            x, width = reduce(reduction, x, [axis], keepdims=True), 1
        elif not isinstance(width, int) or width < 1 or width * size != length:
            at, inside = _taps(length, size)
            windows = gather(x, at, axis)
            if reduction == "sum":
                windows = where(_along(inside, axis, windows.rank), windows, 0)
            x, width = reduce(reduction, windows, [axis + 1]), 1
        kernel.append(width)
    return pool(reduction, x, kernel, strides=kernel) if max(kernel) > 1 else x


def _find(maxima: Value, x: Value) -> Value:
    """The offset of each maximum in its channel: of equal elements the first, of NaNs the last."""
    windows, offsets, rank = x, from_dims(0), 2 * x.rank - 2
    taps = range(3, rank, 2)
    for tap, length, size in zip(taps, x.shape[2:], maxima.shape[2:], strict=True):
        at, _ = _taps(length, size)
        windows = gather(windows, at, tap - 1)
        offsets = offsets * length + _along(at, tap - 1, rank)
    found = equal(windows, unsqueeze(maxima, taps))
    first = reduce("min", where(found, offsets, dims.product(x.shape[2:])), taps)
    last_nan = reduce("max", where(is_nan(windows), offsets, 0), taps)
    return where(is_nan(maxima), last_nan, first)


def _bounds(length: Dim, size: Dim) -> tuple[Value, Value]:
    """Where each of `size` windows over `length` elements starts and ends."""
    index = iota(size)
    return index * length // size, ((index + 1) * length + size - 1) // size


def _taps(length: Dim, size: Dim) -> tuple[Value, Value]:
    """The elements of each window, a row each, and which are not repeats that fill a short row."""
    start, end = (unsqueeze(bound, [1]) for bound in _bounds(length, size))
    widest = dims.ceildiv(length + size - 1, dims.maximum(size, 1))
    at = start + iota(widest)
    return minimum(at, end - 1), at < end


def _along(table: Value, axis: int, rank: int) -> Value:
    """A matrix in a shape that broadcasts along `axis` and the next."""
    return reshape(table, [*table.shape, *[1] * (rank - axis - 2)])
