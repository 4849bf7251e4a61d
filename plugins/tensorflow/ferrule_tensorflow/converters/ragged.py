"""Ragged tensors, which are their values and a partition into rows for each ragged axis."""

from __future__ import annotations

import operator
from collections.abc import Sequence

from ferrule import ModelError, ops
from ferrule.frontend import ConverterMap, choose
from ferrule.ir import INT64, Dim, DType, Value, dims
from ferrule_tensorflow.operands import (
    checked_indices,
    is_float,
    put_rows,
    require_all,
    require_shape,
    size_in,
)
from ferrule_tensorflow.rows import count_of, lengths_of, longest, places_of, splits_of

converters = ConverterMap()


def _from_splits(splits: Value) -> tuple[Value, Value]:
    return places_of(splits, count_of(splits))


def _from_row_ids(rows: Value) -> tuple[Value, Value]:
    rows = ops.cast(rows, INT64)
    return rows, ops.iota(rows.size) - ops.bisect(rows, rows, operator.lt)


_PLACES = {"ROW_SPLITS": _from_splits, "VALUE_ROWIDS": _from_row_ids}


@converters.add("RaggedTensorToTensor")
def to_dense(
    shape: Value,
    values: Value,
    default: Value,
    partitions: Sequence[Value],
    *,
    row_partition_types: Sequence[str],
) -> Value:
    """A size of -1 in `shape` is the least that holds everything, and a scalar leaves all so."""
    levels = list(zip(row_partition_types, partitions, strict=True))
    sized = levels[0][0] == "FIRST_DIM_SIZE"
    height = size_in(levels.pop(0)[1]) if sized else partitions[0].size - 1
    inner, rank = values.shape[1:], len(levels) + values.rank
    given = ops.to_dims(shape) if shape.rank else (-1,) * rank
    if len(given) != rank:
        raise ModelError(f"its shape has {len(given)} sizes for {rank} axes")
    own = [dims.select(-a, b, a) for a, b in zip(given[1 + len(levels) :], inner, strict=True)]
    require_shape(values, (values.shape[0], *own), "values")
    sizes: list[Dim] = [dims.select(-given[0], height, given[0])]
    offsets = ops.iota(height)
    kept = offsets < sizes[0]
    for (name, partition), wanted in zip(levels, given[1:], strict=False):
        rows, within = choose("row_partition_types", name, _PLACES)(partition)
        rows = checked_indices(rows, offsets.size)
        is_given = isinstance(wanted, int) and wanted >= 0
        size = wanted if is_given else dims.select(-wanted, size_in(longest(within + 1)), wanted)
        offsets = ops.gather(offsets, rows) * size + within
        kept = ops.gather(kept, rows) & (within < size)
        sizes.append(size)
    count = dims.product(sizes)
    start = ops.broadcast_to(default, [count + 1, *inner])  # the last row takes what is cut off
    dense = put_rows(start, ops.where(kept, offsets, count), values)
    return ops.reshape(ops.narrow(dense, 0, 0, count), [*sizes, *inner])


@converters.add("RaggedTensorToSparse")
def to_sparse(nested_splits: Sequence[Value], values: Value) -> list[Value]:
    """Each dense axis of the values counts as one more level, of equal rows."""
    levels, count = list(nested_splits), values.shape[0]
    sizes = [ops.from_dims(levels[0].size - 1), *(longest(lengths_of(x)) for x in levels)]
    for size in values.shape[1:]:
        levels.append(ops.iota(count + 1) * size)
        sizes.append(ops.from_dims(size))
        count = count * size
    indices = ops.unsqueeze(ops.iota(levels[0].size - 1), [1])
    counts = [*(splits.size - 1 for splits in levels[1:]), count]
    for splits, items in zip(levels, counts, strict=True):
        rows, within = places_of(splits, items)
        indices = ops.concat([ops.gather(indices, rows), ops.unsqueeze(within, [1])], 1)
    return [indices, ops.flatten(values), ops.stack(sizes, 0)]


@converters.add("RaggedRange")
def ranges(starts: Value, limits: Value, deltas: Value, *, Tsplits: DType) -> tuple[Value, Value]:
    shape = ops.broadcast_shapes((1,), starts.shape, limits.shape, deltas.shape)
    starts, limits, deltas = (ops.broadcast_to(x, shape) for x in (starts, limits, deltas))
    require_all(ops.not_equal(deltas, 0), "a range's step is 0")
    steps = (
        ops.ceil((limits - starts) / deltas) if is_float(starts) else -((starts - limits) // deltas)
    )
    splits = splits_of(ops.relu(ops.cast(steps, INT64)))
    rows, within = _from_splits(splits)
    values = ops.gather(starts, rows) + ops.cast(within, starts.dtype) * ops.gather(deltas, rows)
    return ops.cast(splits, Tsplits), values


@converters.add("RaggedGather", ignores=["OUTPUT_RAGGED_RANK"])
def gather(nested_splits: Sequence[Value], values: Value, indices: Value) -> list[Value]:
    """Each axis of `indices` after the first becomes a level of equal rows."""
    levels = [
        ops.iota(dims.product(indices.shape[:axis]) + 1) * indices.shape[axis]
        for axis in range(1, indices.rank)
    ]
    chosen = checked_indices(ops.flatten(indices), nested_splits[0].size - 1)
    for splits in nested_splits:
        levels.append(splits_of(ops.gather(lengths_of(splits), chosen)))
        rows, within = _from_splits(levels[-1])
        chosen = ops.gather(ops.cast(splits, INT64), ops.gather(chosen, rows)) + within
    kept = levels if indices.rank else levels[1:]
    return [*(ops.cast(x, nested_splits[0].dtype) for x in kept), ops.gather(values, chosen)]
