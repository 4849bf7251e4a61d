"""Everyday changes of shape, written in the ops of `movement`."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Literal

from ferrule.errors import ModelError
from ferrule.ir import Dim, Operand, Value, dims, require
from ferrule.ops.basic.common import apply, as_shape, normalize_axes, normalize_axis, with_axis
from ferrule.ops.basic.elementwise import as_value, clip, minimum
from ferrule.ops.basic.movement import Pad, broadcast_to, concat, narrow, reshape
from ferrule.ops.tensor.creation import iota
from ferrule.ops.tensor.indexing import gather

PadMode = Literal["constant", "edge", "reflect", "symmetric", "wrap"]


def unsqueeze(x: Value, axes: Iterable[int]) -> Value:
    """`x` with axes of size 1 added; `axes` count in the result."""
    axes = list(axes)
    rank = x.rank + len(axes)
    added, sizes = normalize_axes(axes, rank), iter(x.shape)
    return reshape(x, [1 if axis in added else next(sizes) for axis in range(rank)])


def squeeze(x: Value, axes: Iterable[int]) -> Value:
    """`x` without `axes`, which must have size 1."""
    removed = normalize_axes(axes, x.rank)
    for axis in removed:
        require(dims.equal(x.shape[axis], 1), f"cannot squeeze axis {axis} of shape {{}}", x.shape)
    return reshape(x, [size for axis, size in enumerate(x.shape) if axis not in removed])


def stack(parts: Sequence[Value], axis: int) -> Value:
    """`parts` joined along a new axis."""
    return concat([unsqueeze(part, [axis]) for part in parts], axis)


def split(x: Value, sizes: Sequence[Dim], axis: int) -> list[Value]:
    """`x` cut along `axis` into parts of these `sizes`."""
    sizes, length = as_shape(sizes), x.shape[normalize_axis(axis, x.rank)]
    require(dims.equal(sum(sizes), length), "cannot split a size of {} into {}", length, sizes)
    parts = []
    start: Dim = 0
    for size in sizes:
        parts.append(narrow(x, axis, start, size))
        start = start + size
    return parts


def slice_bounds(
    length: Dim, start: Dim | None, stop: Dim | None, step: Dim = 1
) -> tuple[Dim, Dim]:
    """The first index and the count of `range(length)[start:stop:step]`, as Python defines it."""
    require(dims.not_equal(step, 0), "a slice's step is 0")

    def position(index: Dim | None, default: Dim, low: Dim, high: Dim) -> Dim:
        if index is None:
            return default
        if isinstance(index, int) and abs(index) > dims.MAX_SIZE:
            return high if index > 0 else low
        return dims.select(index + 1, dims.minimum(index, high), dims.maximum(index + length, low))

    def span(first: Dim, distance: Dim, stride: Dim) -> tuple[Dim, Dim]:
        whole = distance == length  # then it is known not to be negative, whatever its form
        return first, dims.ceildiv(distance if whole else dims.maximum(distance, 0), stride)

    first = position(start, 0, 0, length)
    forward = span(
        first, position(stop, length, 0, length) - first, dims.clamp(step, 1, dims.MAX_SIZE)
    )
    first = position(start, length - 1, -1, length - 1)
    backward = span(
        first, first - position(stop, -1, -1, length - 1), dims.clamp(-step, 1, dims.MAX_SIZE)
    )
    return dims.select(step, forward[0], backward[0]), dims.select(step, forward[1], backward[1])


def slice_axis(x: Value, axis: int, start: Dim | None, stop: Dim | None, step: Dim = 1) -> Value:
    """`x[start:stop:step]` along `axis`, with Python's rules for negative and excessive bounds."""
    first, count = slice_bounds(x.shape[normalize_axis(axis, x.rank)], start, stop, step)
    return narrow(x, axis, first, count, dims.clamp(step, -dims.MAX_SIZE, dims.MAX_SIZE))


def flip(x: Value, axes: Iterable[int]) -> Value:
    """`x` reversed along `axes`."""
    for axis in normalize_axes(axes, x.rank):
        x = narrow(x, axis, x.shape[axis] - 1, x.shape[axis], -1)
    return x


def tile(x: Value, repeats: Sequence[Dim]) -> Value:
    """`x` repeated as a whole, `repeats[i]` times along axis `i`."""
    if len(repeats) != x.rank:
        raise ModelError(f"{len(repeats)} repeat counts do not fit a tensor of rank {x.rank}")
    pairs = list(zip(repeats, x.shape, strict=True))
    spaced = reshape(x, [size for _, length in pairs for size in (1, length)])
    repeated = broadcast_to(spaced, [size for pair in pairs for size in pair])
    return reshape(repeated, [count * length for count, length in pairs])


def pad(
    x: Value,
    before: Sequence[Dim],
    after: Sequence[Dim],
    mode: PadMode = "constant",
    fill: Operand = 0,
) -> Value:
    """`x` extended on both sides of each axis, in one of NumPy's modes. A negative width crops."""
    if not x.rank == len(before) == len(after):
        raise ModelError(
            f"{len(before)} and {len(after)} widths do not pad a tensor of rank {x.rank}"
        )
    before, after = as_shape(before), as_shape(after)
    if mode == "constant":
        return _pad_constant(x, before, after, reshape(as_value(fill, x.dtype), []))
    for axis, (front, back) in enumerate(zip(before, after, strict=True)):
        cut_front, cut_back = dims.maximum(-front, 0), dims.maximum(-back, 0)
        x = narrow(x, axis, cut_front, x.shape[axis] - cut_front - cut_back)
        x = _pad_from_inside(x, axis, front + cut_front, back + cut_back, mode)
    return x


def _pad_constant(x: Value, before: Sequence[Dim], after: Sequence[Dim], fill: Value) -> Value:
    shape = tuple(map(sum, zip(before, x.shape, after, strict=True)))
    op = Pad(
        tuple(dims.maximum(width, 0) for width in before),
        tuple(dims.maximum(width, 0) for width in after),
    )
    if any(width != 0 for width in op.before + op.after):
        x = apply(op, x, fill)
    for axis, size in enumerate(shape):
        x = narrow(x, axis, op.before[axis] - before[axis], size)
    return x


def _pad_from_inside(x: Value, axis: int, before: Dim, after: Dim, mode: PadMode) -> Value:
    if (before, after) == (0, 0):
        return x
    length = x.shape[axis]
    require(
        dims.any_of(dims.less(0, length), dims.equal(before + after, 0)),
        "cannot extend empty {}",
        x.shape,
    )
    sides = [
        [gather(x, _mapped_inside(iota(width) + first, length, mode), axis)] if width != 0 else []
        for first, width in ((-before, before), (length, after))
    ]
    padded = concat([*sides[0], x, *sides[1]], axis)
    return reshape(padded, with_axis(x.shape, axis, before + length + after))


def _mapped_inside(at: Value, length: Dim, mode: PadMode) -> Value:
    if mode == "edge":
        return clip(at, 0, length - 1)
    if mode == "wrap":
        return at % dims.maximum(length, 1)
    if mode not in ("reflect", "symmetric"):
        raise ModelError(f"{mode!r} is not a padding mode")
    repeats_edge = int(mode == "symmetric")
    period = dims.maximum(2 * (length - 1 + repeats_edge), 1)
    at = at % period
    return minimum(at, period - repeats_edge - at)
