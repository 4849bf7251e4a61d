"""Reading and writing by index."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from ferrule import ModelError, UnsupportedError, ops
from ferrule.frontend import ConverterMap, choose
from ferrule.ir import INT64, Dim, Value, dims
from ferrule_tensorflow.axes import exposed, restored
from ferrule_tensorflow.operands import (
    Combine,
    checked_indices,
    coordinates_of,
    offsets_of,
    put_rows,
    require_all,
    require_rank,
    require_shape,
    size_in,
    sizes_in,
)

converters = ConverterMap()

_IGNORES_BAD_INDICES = {"": False, "DEFAULT": False, "ERROR": False, "IGNORE": True}


@converters.add("Gather", ignores=["validate_indices"])
def gather_rows(x: Value, indices: Value) -> Value:
    return gather(x, indices, ops.from_dims(0), batch_dims=0)


@converters.add("GatherV2")
def gather(x: Value, indices: Value, axis: Value, *, batch_dims: int) -> Value:
    along, shared = ops.to_dim(axis), batch_dims + indices.rank * (batch_dims < 0)
    if shared:
        if not isinstance(along, int):
            raise UnsupportedError("with batch_dims, its axis must be known when it is compiled")
        return ops.batch_gather(x, indices, along, shared)
    whole, known = exposed(x, along)
    taken = ops.gather(whole, checked_indices(indices, whole.shape[known]), known)
    return restored(taken, x, along, indices.shape)


def _addressed(x: Value, indices: Value, policy: str) -> tuple[Value, Value, Dim]:
    """`x` with its indexed axes merged, the row that each index names, and the count of rows.

    If bad indices are to be ignored, they name one more row, which holds zeros.
    """
    depth = indices.shape[-1] if indices.rank else None
    if not isinstance(depth, int) or depth > x.rank:
        raise ModelError(f"{indices.type} does not end in a fixed number of axes of {x.type}")
    indexed, count = x.shape[:depth], dims.product(x.shape[:depth])
    rows = ops.reshape(x, [count, *x.shape[depth:]])
    if not choose("bad_indices_policy", policy, _IGNORES_BAD_INDICES):
        return rows, offsets_of(indices, indexed), count
    indices = ops.cast(indices, INT64)
    inside = ops.reduce("min", (indices >= 0) & (indices < ops.from_dims(indexed)), [-1])
    strides = ops.from_dims([dims.product(indexed[axis + 1 :]) for axis in range(depth)])
    spare = ops.pad(rows, [0] * rows.rank, [1, *[0] * (rows.rank - 1)], fill=ops.zeros([], x.dtype))
    return spare, ops.where(inside, ops.reduce("sum", indices * strides, [-1]), count), count


@converters.add("GatherNd")
def gather_nd(x: Value, indices: Value, *, bad_indices_policy: str = "") -> Value:
    rows, offsets, _ = _addressed(x, indices, bad_indices_policy)
    return ops.gather(rows, offsets)


def scatter(
    combine: Combine, x: Value, indices: Value, updates: Value, *, bad_indices_policy: str = ""
) -> Value:
    rows, offsets, count = _addressed(x, indices, bad_indices_policy)
    return ops.reshape(ops.narrow(put_rows(rows, offsets, updates, combine), 0, 0, count), x.shape)


COMBINES: dict[str, Combine] = {
    "Update": "replace",
    "Add": "add",
    "Min": "minimum",
    "Max": "maximum",
}
for _name, _combine in COMBINES.items():
    converters.add(f"TensorScatter{_name}")(functools.partial(scatter, _combine))


@converters.add("TensorScatterSub")
def scatter_subtract(
    x: Value, indices: Value, updates: Value, *, bad_indices_policy: str = ""
) -> Value:
    return scatter("add", x, indices, -updates, bad_indices_policy=bad_indices_policy)


@converters.add("ScatterNd")
def scatter_nd(
    indices: Value, updates: Value, shape: Value, *, bad_indices_policy: str = ""
) -> Value:
    start = ops.zeros(sizes_in(shape), updates.dtype)
    return scatter("add", start, indices, updates, bad_indices_policy=bad_indices_policy)


@converters.add("Where")
def where(condition: Value) -> Value:
    return ops.transpose(ops.nonzero(condition), [1, 0])


@converters.add("InvertPermutation")
def invert_permutation(x: Value) -> Value:
    require_rank(x, 1)
    places = ops.cast(ops.iota(x.size), x.dtype)
    inverse = put_rows(ops.full(x.shape, -1, x.dtype), checked_indices(x, x.size), places)
    require_all(inverse >= 0, "a permutation has an index twice")
    return inverse


@converters.add("UnravelIndex")
def unravel_index(indices: Value, shape: Value) -> Value:
    sizes = sizes_in(shape)
    offsets = checked_indices(indices, dims.product(sizes))
    return ops.cast(coordinates_of(offsets, sizes, 0), indices.dtype)


def _as_rows(data: Value, indices: Value) -> Value:
    """`data` with the axes merged that it shares with `indices`."""
    require_shape(indices, data.shape[: indices.rank], "indices")
    return ops.reshape(data, [indices.size, *data.shape[indices.rank :]])


@converters.add("DynamicPartition")
def partition(data: Value, partitions: Value, *, num_partitions: int) -> list[Value]:
    rows, chosen = _as_rows(data, partitions), checked_indices(partitions, num_partitions)
    return [ops.gather(rows, ops.flat_nonzero(ops.equal(chosen, i))) for i in range(num_partitions)]


@converters.add("DynamicStitch", "ParallelDynamicStitch")
def stitch(indices: Sequence[Value], data: Sequence[Value]) -> Value:
    rows = ops.concat([_as_rows(*pair) for pair in zip(data, indices, strict=True)], 0)
    places = ops.concat([ops.flatten(item) for item in indices], 0)
    count = size_in(ops.maximum(ops.reduce("max", places), -1) + 1)
    start = ops.zeros([count, *rows.shape[1:]], rows.dtype)
    return put_rows(start, checked_indices(places, count), rows)
