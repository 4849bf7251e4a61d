"""Rows of unequal length: items in one vector, and the splits at which each row starts and ends."""

from __future__ import annotations

import operator

from ferrule import ops
from ferrule.ir import INT64, Dim, Value
from ferrule_tensorflow.operands import require_all, require_rank


def splits_of(lengths: Value) -> Value:
    """The splits of rows of these lengths."""
    return ops.cumulative("sum", ops.pad(lengths, [1], [0]), 0)


def lengths_of(splits: Value) -> Value:
    """The inverse of `splits_of`, as int64."""
    require_rank(splits, 1)
    splits = ops.cast(splits, INT64)
    return ops.slice_axis(splits, 0, 1, None) - ops.slice_axis(splits, 0, None, -1)


def count_of(splits: Value) -> Dim:
    """How many items the rows have in all."""
    return ops.to_dim(ops.gather(splits, ops.from_dims(-1)), signed=False)


def places_of(splits: Value, count: Dim) -> tuple[Value, Value]:
    """The row of each of the `count` items, and its index within that."""
    lengths, splits, items = lengths_of(splits), ops.cast(splits, INT64), ops.iota(count)
    ends = ops.equal(ops.gather(splits, ops.from_dims([0, -1])), ops.from_dims([0, count]))
    require_all(ops.concat([ends, lengths >= 0], 0), "row splits do not rise from 0 to the end")
    rows = ops.bisect(splits, items, operator.le) - 1
    return rows, items - ops.gather(splits, rows)


def longest(lengths: Value) -> Value:
    """The greatest of some lengths, or 0 if there are none."""
    return ops.relu(ops.reduce("max", lengths))


def as_sparse(splits: Value, count: Dim) -> tuple[Value, Value]:
    """The indices and the shape of the sparse matrix that has these rows."""
    lengths = lengths_of(splits)
    shape = ops.stack([ops.from_dims(lengths.size), longest(lengths)], 0)
    return ops.stack(places_of(splits, count), 1), shape
