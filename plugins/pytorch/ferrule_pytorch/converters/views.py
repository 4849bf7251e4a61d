"""Operators that see the same elements in another shape or order, or only some of them."""

from __future__ import annotations

from collections.abc import Sequence

from ferrule import UnsupportedError, ops
from ferrule.frontend import Context, ConverterMap
from ferrule.ir import Dim, Value, dims, require
from ferrule_pytorch.semantics.addressing import put_slices, replaced, untransposed, with_an_axis

converters = ConverterMap()


def _and_copies(*names: str) -> list[str]:
    """ATen's views with their copying forms, from which they do not differ in a pure graph."""
    parts = [name.partition(".") for name in names]
    return [
        f"aten::{op}{form}{dot}{overload}" for op, dot, overload in parts for form in ("", "_copy")
    ]


@converters.add(*_and_copies("view"), "aten::_unsafe_view", "prims::reshape")
def view(x: Value, shape: Sequence[Dim]) -> Value:
    return ops.reshape(x, shape)


@converters.add("prims::collapse_view", "prims::collapse")
def collapse(x: Value, first: int, last: int) -> Value:
    merged = dims.product(x.shape[first : last + 1])
    return ops.reshape(x, [*x.shape[:first], merged, *x.shape[last + 1 :]])


@converters.add("prims::split_dim")
def split_dim(x: Value, dim: int, outer: Dim) -> Value:
    return ops.reshape(x, replaced(x.shape, dim, outer, x.shape[dim] // outer))


@converters.add(*_and_copies("unsqueeze"))
def unsqueeze(x: Value, dim: int) -> Value:
    return ops.unsqueeze(x, [dim])


@converters.add(*_and_copies("squeeze", "squeeze.dim", "squeeze.dims"), "prims::squeeze")
def squeeze(x: Value, dim: int | Sequence[int] | None = None, *, context: Context) -> Value:
    """A free size stays or goes as it did in the example, since a rank cannot vary."""
    if not x.rank:
        return x
    named = range(x.rank) if dim is None else [dim] if isinstance(dim, int) else dim
    is_one = {axis: dims.equal(x.shape[axis], 1) for axis in ops.normalize_axes(named, x.rank)}
    declared = context.node.result_types[0]
    assert declared is not None
    certain = [axis for axis, condition in is_one.items() if condition == 1]
    possible = [axis for axis, condition in is_one.items() if condition != 0]
    never_more = [axis for axis in possible if dims.bounds(x.shape[axis])[1] <= 1]
    for removed in (certain, never_more, possible):
        if len(removed) == x.rank - declared.rank:
            break
    else:
        raise UnsupportedError("cannot tell which of its free sizes are 1; name the axes")
    for axis in set(possible) - set(removed):
        message = f"squeezing axis {axis} of shape {{}} gives another rank than in the example"
        require(1 - is_one[axis], message, x.shape)
    return ops.squeeze(x, removed)


@converters.add(*_and_copies("permute"), "prims::transpose")
def permute(x: Value, order: Sequence[int]) -> Value:
    return ops.transpose(x, order)


@converters.add(*_and_copies("transpose.int", "t"))
def transpose(x: Value, first: int = 0, second: int = -1) -> Value:
    order = list(range(x.rank))
    if order:
        order[first], order[second] = order[second], order[first]
    return ops.transpose(x, order)


@converters.add(*_and_copies("expand"), ignores=["implicit"])
def expand(x: Value, shape: Sequence[Dim]) -> Value:
    sizes = [x.shape[i - len(shape)] if size == -1 else size for i, size in enumerate(shape)]
    return ops.broadcast_to(x, sizes)


@converters.add("prims::broadcast_in_dim")
def broadcast_in_dim(x: Value, shape: Sequence[Dim], kept: Sequence[int]) -> Value:
    added = [axis for axis in range(len(shape)) if axis not in kept]
    return ops.broadcast_to(ops.unsqueeze(x, added), shape)


@converters.add(*_and_copies("slice.Tensor"))
def slice_(
    x: Value, dim: int, start: Dim | None = None, stop: Dim | None = None, step: Dim = 1
) -> Value:
    return ops.slice_axis(x, dim, start, stop, step)


converters.add("ferrule::narrow")(ops.narrow)


@converters.add("aten::slice_scatter")
def slice_scatter(
    x: Value,
    part: Value,
    dim: int,
    start: Dim | None = None,
    stop: Dim | None = None,
    step: Dim = 1,
) -> Value:
    first, count = ops.slice_bounds(x.shape[dim], start, stop, step)
    part = ops.broadcast_to(ops.cast(part, x.dtype), replaced(x.shape, dim, count))
    if step == 1 and not _is_a_cache_write(x, first):
        return _spliced(x, dim, first, part)
    return put_slices(x, dim, ops.iota(count) * step + first, part)


def _is_a_cache_write(x: Value, start: Dim) -> bool:
    """A write at a moving place in a tensor of fixed size, which a session can do in place."""
    return isinstance(x.size, int) and not isinstance(start, int)


def _spliced(x: Value, axis: int, start: Dim, part: Value) -> Value:
    stop = start + part.shape[axis]
    pieces = [ops.narrow(x, axis, 0, start), part, ops.narrow(x, axis, stop, x.shape[axis] - stop)]
    return ops.concat([piece for piece in pieces if piece is part or piece.shape[axis] != 0], axis)


def _position(index: Dim, length: Dim) -> Dim:
    inside = dims.all_of(dims.less_equal(-length, index), dims.less(index, length))
    require(inside, "index {} is out of range for an axis of size {}", index, length)
    return dims.select(index + 1, index, index + length)


@converters.add(*_and_copies("select.int"))
def select(x: Value, dim: int, index: Dim) -> Value:
    return ops.squeeze(ops.narrow(x, dim, _position(index, x.shape[dim]), 1), [dim])


@converters.add("aten::select_scatter")
def select_scatter(x: Value, part: Value, dim: int, index: Dim) -> Value:
    part = ops.broadcast_to(ops.cast(part, x.dtype), replaced(x.shape, dim))
    position, part = _position(index, x.shape[dim]), ops.unsqueeze(part, [dim])
    if _is_a_cache_write(x, position):
        return put_slices(x, dim, ops.from_dims([position]), part)
    return _spliced(x, dim, position, part)


@converters.add(*_and_copies("split_with_sizes"), "aten::unsafe_split_with_sizes")
def split_with_sizes(x: Value, sizes: Sequence[Dim], dim: int) -> list[Value]:
    return ops.split(x, sizes, dim)


@converters.add(*_and_copies("split.Tensor"), "aten::unsafe_split.Tensor")
def split(x: Value, size: Dim, dim: int, *, context: Context) -> list[Value]:
    count, length = len(context.node.result_types), x.shape[dim]
    last = length - size * (count - 1)
    is_needed = dims.any_of(int(count == 1), dims.less(0, last), dims.equal(length, 0))
    require(
        dims.all_of(is_needed, dims.less_equal(last, size)),
        f"a size of {{}} does not split into {count} parts of {{}}, as the example's did",
        length,
        size,
    )
    return ops.split(x, [*[size] * (count - 1), last], dim)


@converters.add(*_and_copies("unbind.int"))
def unbind(x: Value, dim: int, *, context: Context) -> list[Value]:
    parts = ops.split(x, [1] * len(context.node.result_types), dim)
    return [ops.squeeze(part, [dim]) for part in parts]


def _matrices_last(x: Value, rows: int, columns: int) -> list[int]:
    pair = ops.normalize_axes([rows, columns], x.rank)
    return [*(axis for axis in range(x.rank) if axis not in pair), *pair]


def _diagonal_span(rows: Dim, columns: Dim, offset: Dim) -> tuple[Dim, Dim, Dim]:
    """The row and the column in which a diagonal starts, and its length."""
    row, column = dims.clamp(-offset, 0, rows), dims.clamp(offset, 0, columns)
    return row, column, dims.minimum(rows - row, columns - column)


@converters.add(*_and_copies("diagonal"))
def diagonal(x: Value, offset: Dim, first: int, second: int) -> Value:
    matrices = ops.transpose(x, _matrices_last(x, first, second))
    *batch, rows, columns = matrices.shape
    row, column, length = _diagonal_span(rows, columns, offset)
    flat = ops.reshape(matrices, [*batch, rows * columns])
    return ops.narrow(flat, -1, row * columns + column, length, columns + 1)


@converters.add("aten::diagonal_scatter")
def diagonal_scatter(x: Value, part: Value, offset: Dim, first: int, second: int) -> Value:
    order = _matrices_last(x, first, second)
    matrices = ops.transpose(x, order)
    *batch, rows, columns = matrices.shape
    _, column, length = _diagonal_span(rows, columns, offset)
    part = ops.broadcast_to(ops.cast(part, x.dtype), [*batch, length])
    none = [0] * len(batch)
    by_column = ops.pad(part, [*none, column], [*none, columns - column - length])
    distance = ops.positions([rows, columns], 1) - ops.positions([rows, columns], 0)
    written = ops.where(ops.equal(distance, offset), ops.unsqueeze(by_column, [-2]), matrices)
    return untransposed(written, order)


@converters.add(*_and_copies("unfold"))
def unfold(x: Value, dim: int, size: Dim, step: Dim) -> Value:
    if not x.rank:
        return ops.narrow(with_an_axis(x), 0, 0, size)
    axis, length = ops.normalize_axis(dim, x.rank), x.shape[dim]
    require(dims.less_equal(size, length), "a window of {} exceeds a size of {}", size, length)
    grid = [(length - size) // step + 1, size]
    windows = ops.gather(x, ops.positions(grid, 0) * step + ops.positions(grid, 1), axis)
    return ops.move_axis(windows, axis + 1, -1)
