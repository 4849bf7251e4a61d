"""Reading and combining rows by group. No index here counts from the end."""

from __future__ import annotations

from ferrule.errors import ModelError
from ferrule.ir import INT64, Dim, Value, dims, finite_range, require
from ferrule.ops.basic.casting import cast
from ferrule.ops.basic.common import normalize_axis, same_shape
from ferrule.ops.basic.elementwise import where
from ferrule.ops.basic.movement import move_axis, narrow, reshape
from ferrule.ops.tensor.creation import full, positions
from ferrule.ops.tensor.indexing import Combine, gather, scatter_nd, wrap_index
from ferrule.ops.tensor.shaping import unsqueeze


def batch_gather(x: Value, indices: Value, axis: int, batch_dims: int) -> Value:
    """`gather`, where each item of the first `batch_dims` axes has its own `indices`."""
    axis = normalize_axis(axis, x.rank)
    if not 0 <= batch_dims <= min(axis, indices.rank):
        raise ModelError(f"batch_dims is {batch_dims}, for axis {axis} and indices {indices.type}")
    batch, own, size = x.shape[:batch_dims], indices.shape[batch_dims:], x.shape[axis]
    indices = wrap_index(indices, size, from_end=False)
    if not batch:
        return gather(x, indices, axis)
    fits = same_shape(indices.shape, batch + own)
    require(fits, "the indices must have shape {}, not {}", batch + own, indices.shape)
    between, inner, count = x.shape[batch_dims:axis], x.shape[axis + 1 :], dims.product(batch)
    table = move_axis(reshape(x, [count, *x.shape[batch_dims:]]), 0, len(between))
    table = reshape(table, [*between, count * size, *inner])
    rows = reshape(indices, [count, *own])
    taken = gather(table, rows + positions(rows.shape, 0) * size, len(between))
    return reshape(move_axis(taken, len(between), 0), batch + between + own + inner)


def segment_reduce(
    combine: Combine, data: Value, segments: Value, count: Dim, *, drops_negative: bool = False
) -> Value:
    """Combine the rows of `data` into `count` rows, each into the one that `segments` names.

    An empty segment holds what leaves any number as it is, short of infinity.
    """
    if drops_negative:  # they go to a spare segment in front
        shifted = where(segments < 0, 0, cast(segments, INT64) + 1)
        return narrow(segment_reduce(combine, data, shifted, count + 1), 0, 1, count)
    rows = data.shape[: segments.rank]
    fits = same_shape(segments.shape, rows)
    require(fits, "the segment ids must have shape {}, not {}", rows, segments.shape)
    low, high = finite_range(data.dtype)
    neutral = {"multiply": 1, "minimum": high, "maximum": low}.get(combine, 0)
    start = full([count, *data.shape[segments.rank :]], neutral, data.dtype)
    places = unsqueeze(wrap_index(segments, count, from_end=False), [-1])
    return scatter_nd(start, places, data, combine)
