"""PyTorch's conventions for naming an axis or an element, which several families share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, TypeAlias

from ferrule import ops
from ferrule.ir import Dim, Shape, Value, dims, require

Combine: TypeAlias = Literal["replace", "add", "multiply", "minimum", "maximum"]


def with_an_axis(x: Value) -> Value:
    """A scalar as a vector of one element, since PyTorch lets it have an axis 0 or -1."""
    return x if x.rank else ops.reshape(x, [1])


def replaced(shape: Shape, axis: int, *sizes: Dim) -> Shape:
    """`shape` with `sizes` in the place of one axis."""
    axis = ops.normalize_axis(axis, len(shape))
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def untransposed(x: Value, permutation: Sequence[int]) -> Value:
    """The inverse of `ops.transpose`."""
    return ops.transpose(x, map(permutation.index, range(x.rank)))


def from_front(indices: Value, size: Dim) -> Value:
    """Indices that may not count from the end: one outside `[0, size)` is an error."""
    return ops.wrap_index(indices, size, from_end=False)


def put_slices(
    x: Value, axis: int, indices: Value, slices: Value, combine: Combine = "replace"
) -> Value:
    """`x` with its slices along `axis` at a vector of `indices` combined with those of `slices`."""
    if combine == "replace" and 0 < (axis := ops.normalize_axis(axis, x.rank)) < x.rank - 1:
        return _put_rows(x, axis, indices, slices)
    rows, updates = ops.move_axis(x, axis, 0), ops.move_axis(slices, axis, 0)
    written = ops.scatter_nd(rows, ops.unsqueeze(indices, [1]), updates, combine)
    return ops.move_axis(written, 0, axis)


def _put_rows(x: Value, axis: int, indices: Value, slices: Value) -> Value:
    """Nothing is transposed, so a session can write to a cache of keys and values in place."""
    outer, length, inner = dims.product(x.shape[:axis]), x.shape[axis], x.shape[axis + 1 :]
    shape = (*x.shape[:axis], indices.size, *inner)
    fits = dims.all_of(*map(dims.equal, slices.shape, shape)) if slices.rank == x.rank else 0
    require(fits, "slices of shape {} do not fit {}", slices.shape, shape)
    offsets = ops.positions([outer, indices.size], 0) * length + ops.wrap_index(indices, length)
    rows = ops.reshape(x, [outer * length, *inner])
    updates = ops.reshape(slices, [offsets.size, *inner])
    return ops.reshape(
        ops.scatter_nd(rows, ops.reshape(offsets, [offsets.size, 1]), updates), x.shape
    )
