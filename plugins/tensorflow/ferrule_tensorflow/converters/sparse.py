"""Sparse tensors, which are three dense ones: coordinates, values and a shape."""

from __future__ import annotations

from ferrule import ops
from ferrule.frontend import ConverterMap
from ferrule.ir import INT64, Value, dims, require
from ferrule_tensorflow.operands import (
    checked_indices,
    coordinates_of,
    offsets_of,
    put_rows,
    require_all,
    require_rank,
    require_shape,
    scalar,
    sizes_in,
)

converters = ConverterMap()


def _column(indices: Value, axis: int) -> Value:
    require_rank(indices, 2)
    return ops.flatten(ops.narrow(indices, 1, axis, 1))


def _order(keys: Value) -> Value:
    return ops.top_k(keys, keys.size, largest=False)[1]


@converters.add("SparseToDense")
def to_dense(
    indices: Value, shape: Value, values: Value, default: Value, *, validate_indices: bool
) -> Value:
    sizes = sizes_in(shape)
    offsets = offsets_of(
        indices if indices.rank == 2 else ops.unsqueeze(ops.flatten(indices), [1]), sizes
    )
    if validate_indices:
        ascending = ops.slice_axis(offsets, 0, None, -1) < ops.slice_axis(offsets, 0, 1, None)
        require_all(ascending, "the indices of a sparse tensor are out of order, or repeat")
    start = ops.broadcast_to(scalar(default), [dims.product(sizes)])
    return ops.reshape(put_rows(start, offsets, ops.broadcast_to(values, offsets.shape)), sizes)


@converters.add("SparseReshape")
def reshape(indices: Value, shape: Value, new_shape: Value) -> tuple[Value, Value]:
    old = sizes_in(shape)
    new = ops.resolve_shape(old, ops.to_dims(new_shape))
    sound = (dims.less_equal(0, size) for size in new)
    fits = dims.all_of(dims.equal(dims.product(old), dims.product(new)), *sound)
    require(fits, "cannot reshape a sparse tensor of {} to {}", old, new)
    return coordinates_of(offsets_of(indices, old), new), ops.from_dims(new)


@converters.add("SparseReorder")
def reorder(indices: Value, values: Value, shape: Value) -> tuple[Value, Value]:
    order = _order(offsets_of(indices, sizes_in(shape)))
    return ops.gather(indices, order), ops.gather(values, order)


@converters.add("SparseFillEmptyRows")
def fill_empty_rows(indices: Value, values: Value, shape: Value, default: Value) -> list[Value]:
    """The new indices and values, which rows were empty, and where each old entry is now."""
    height, *others = sizes_in(shape)
    rows = checked_indices(_column(indices, 0), height)
    empty = ops.equal(ops.tally(rows, height), 0)
    added = ops.flat_nonzero(empty)
    indices = ops.concat([indices, ops.pad(ops.unsqueeze(added, [1]), [0, 0], [0, len(others)])], 0)
    values = ops.concat([values, ops.broadcast_to(scalar(default), added.shape)], 0)
    order = _order(ops.concat([rows, added], 0))
    places = put_rows(ops.zeros(order.shape, INT64), order, ops.iota(order.size))
    moved = ops.narrow(places, 0, 0, rows.size)
    return [ops.gather(indices, order), ops.gather(values, order), empty, moved]


@converters.add("SparseTensorDenseAdd")
def add_to_dense(indices: Value, values: Value, shape: Value, dense: Value) -> Value:
    require_shape(dense, sizes_in(shape), "dense term")
    total = put_rows(ops.flatten(dense), offsets_of(indices, dense.shape), values, "add")
    return ops.reshape(total, dense.shape)


@converters.add("SparseTensorDenseMatMul")
def multiply_by_dense(
    indices: Value, values: Value, shape: Value, dense: Value, *, adjoint_a: bool, adjoint_b: bool
) -> Value:
    require_shape(shape, [2], "shape")
    outer, inner = (1, 0) if adjoint_a else (0, 1)
    height, depth = sizes_in(shape)[outer], sizes_in(shape)[inner]
    dense = ops.transpose(dense, [1, 0] if adjoint_b else [0, 1])
    require_shape(dense, (depth, dense.shape[1]), "dense factor")
    rows = ops.gather(dense, checked_indices(_column(indices, inner), depth))
    targets = checked_indices(_column(indices, outer), height)
    start = ops.zeros([height, dense.shape[1]], dense.dtype)
    return put_rows(start, targets, rows * ops.unsqueeze(values, [1]), "add")
