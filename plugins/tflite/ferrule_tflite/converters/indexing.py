"""Reading and writing by index. No index counts from the end."""

from __future__ import annotations

from ferrule import ops
from ferrule.frontend import Context, ConverterMap
from ferrule.ir import INT64, Value, dims, require
from ferrule_tflite.floats import node_of

converters, verbatim = ConverterMap(), ConverterMap()


def _coordinates(indices: Value, x: Value) -> Value:
    """Tuples of coordinates in `x`, with each negative one moved out of range, to be refused."""
    indices = ops.cast(indices, INT64)
    return ops.where(indices < 0, indices - dims.maximum(0, *x.shape), indices)


@converters.add("GATHER")
def gather(x: Value, indices: Value, *, axis: int, batch_dims: int) -> Value:
    return ops.batch_gather(
        x, indices, axis, batch_dims + indices.rank if batch_dims < 0 else batch_dims
    )


@converters.add("EMBEDDING_LOOKUP")
def embed(indices: Value, table: Value) -> Value:
    return ops.batch_gather(table, indices, 0, 0)


@converters.add("GATHER_ND")
def gather_nd(x: Value, indices: Value) -> Value:
    return ops.gather_nd(x, _coordinates(indices, x))


@converters.add("SCATTER_ND")
def scatter_nd(indices: Value, updates: Value, shape: Value, *, context: Context) -> Value:
    """Codes are summed around the result's zero point, so an empty place stands for 0."""
    x = ops.zeros(ops.to_dims(shape, signed=False), updates.dtype)
    places, coding = _coordinates(indices, x), node_of(context).results[0].coding
    if coding is None or coding.zero.dtype != updates.dtype:
        return ops.scatter_nd(x, places, updates, "add")
    zero = ops.constant(coding.zero.flat[0])
    return ops.scatter_nd(x, places, updates - zero, "add") + zero


@converters.add("SPARSE_TO_DENSE")
def to_dense(indices: Value, shape: Value, values: Value, default: Value) -> Value:
    x = ops.broadcast_to(ops.reshape(default, []), ops.to_dims(shape, signed=False))
    places = _coordinates(ops.reshape(indices, [-1, x.rank]), x)
    return ops.scatter_nd(x, places, ops.broadcast_to(values, places.shape[:1]))


@converters.add("DYNAMIC_UPDATE_SLICE")
def update_slice(x: Value, update: Value, starts: Value) -> Value:
    """The starts move to where the update fits. Axes that it spans at the end are written whole."""
    room = [whole - part for whole, part in zip(x.shape, update.shape, strict=True)]
    require(
        dims.less_equal(0, dims.minimum(0, *room)), "{} does not fit into {}", update.shape, x.shape
    )
    depth = max((axis + 1 for axis, spare in enumerate(room) if spare != 0), default=0)
    if not depth:
        return update
    corner = ops.narrow(ops.clip(ops.cast(starts, INT64), 0, ops.from_dims(room)), 0, 0, depth)
    rows = update.shape[:depth]
    grid = [ops.broadcast_to(ops.positions(rows, axis), rows) for axis in range(depth)]
    return ops.scatter_nd(x, ops.stack(grid, -1) + corner, update)


@verbatim.add("WHERE")
def nonzero(x: Value) -> Value:
    return ops.move_axis(ops.nonzero(x), 0, 1)


@converters.add("ONE_HOT")
def one_hot(indices: Value, depth: Value, on: Value, off: Value, *, axis: int) -> Value:
    hot = ops.one_hot(indices, ops.to_dim(depth, signed=False), axis)
    return ops.where(hot, ops.reshape(on, []), ops.reshape(off, []))


@converters.add("MATRIX_SET_DIAG")
def set_diagonal(x: Value, diagonal: Value) -> Value:
    rows, columns = x.shape[-2:]
    diagonal = ops.reshape(diagonal, [*x.shape[:-2], 1, dims.minimum(rows, columns)])
    by_column = ops.pad(diagonal, [0] * x.rank, [*[0] * (x.rank - 1), columns - diagonal.shape[-1]])
    return ops.where(ops.one_hot(ops.iota(rows), columns), by_column, x)


@converters.add("MATRIX_DIAG")
def from_diagonal(diagonal: Value) -> Value:
    return set_diagonal(ops.zeros([*diagonal.shape, diagonal.shape[-1]], diagonal.dtype), diagonal)
