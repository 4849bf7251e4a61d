"""Reducing rows by the segment that each belongs to, and counting."""

from __future__ import annotations

import functools

from ferrule import ModelError, ops
from ferrule.frontend import ConverterMap
from ferrule.ir import FLOAT64, INT64, Dim, DType, Value, dims, require
from ferrule_tensorflow.operands import (
    Combine,
    checked_indices,
    put_rows,
    require_all,
    require_rank,
    size_in,
)
from ferrule_tensorflow.rows import places_of

converters = ConverterMap()

_COMBINES: dict[str, Combine] = {
    "Sum": "add",
    "Prod": "multiply",
    "Min": "minimum",
    "Max": "maximum",
}


def _unsorted(combine: Combine, data: Value, segments: Value, num_segments: Value) -> Value:
    return ops.segment_reduce(combine, data, segments, size_in(num_segments), drops_negative=True)


def _count_of(segments: Value) -> Dim:
    require_rank(segments, 1)
    return size_in(ops.maximum(ops.reduce("max", ops.cast(segments, INT64)), -1) + 1)


def _lengths(segments: Value, result: Value) -> Value:
    """How many rows went into each of `result`, in a shape that broadcasts against it."""
    lengths = ops.tally(segments, result.shape[0])
    return ops.unsqueeze(lengths, range(1, result.rank))


def _sorted(combine: Combine, data: Value, segments: Value) -> Value:
    """Here an empty segment's minimum and maximum are 0."""
    count = _count_of(segments)
    if combine in ("add", "multiply"):
        return ops.segment_reduce(combine, data, segments, count)
    segments = checked_indices(segments, count)
    start = put_rows(ops.full([count, *data.shape[1:]], 0, data.dtype), segments, data)
    return put_rows(start, segments, data, combine)


for _name, _combine in _COMBINES.items():
    converters.add(f"UnsortedSegment{_name}")(functools.partial(_unsorted, _combine))
    converters.add(f"Segment{_name}")(functools.partial(_sorted, _combine))


@converters.add("SegmentMean")
def segment_mean(data: Value, segments: Value) -> Value:
    sums = _sorted("add", data, segments)
    return sums / ops.cast(ops.maximum(_lengths(segments, sums), 1), sums.dtype)


def _of_chosen_rows(
    reduction: str, data: Value, indices: Value, segments: Value, num_segments: Value | None = None
) -> Value:
    count = _count_of(segments) if num_segments is None else size_in(num_segments)
    rows = ops.widen(ops.gather(data, checked_indices(indices, data.shape[0])))
    result = ops.segment_reduce("add", rows, segments, count)
    if reduction != "Sum":
        lengths = ops.cast(ops.maximum(_lengths(segments, result), 1), result.dtype)
        result = result / (lengths if reduction == "Mean" else ops.sqrt(lengths))
    return ops.cast(result, data.dtype)


for _name in ("Sum", "Mean", "SqrtN"):
    converters.add(
        f"SparseSegment{_name}", f"SparseSegment{_name}WithNumSegments", ignores=["sparse_gradient"]
    )(functools.partial(_of_chosen_rows, _name))


def _bin_counts(
    values: Value, rows: Value, height: Dim, size: Dim, weights: Value, *, binary: bool
) -> Value:
    """`[height, size]` sums of weights, or counts if there are none. Larger values are dropped."""
    if binary or weights.size == 0:
        weights = ops.constant(1, weights.dtype)
    else:
        weights = ops.reshape(weights, values.shape)
    bins = checked_indices(ops.minimum(ops.cast(values, INT64), size), size + 1)
    totals = ops.tally(rows * (size + 1) + bins, height * (size + 1), weights)
    totals = ops.narrow(ops.reshape(totals, [height, size + 1]), 1, 0, size)
    return ops.minimum(totals, 1) if binary else totals


@converters.add("Bincount")
def bincount(values: Value, size: Value, weights: Value) -> Value:
    return dense_bincount(ops.flatten(values), size, weights, binary_output=False)


@converters.add("DenseBincount")
def dense_bincount(values: Value, size: Value, weights: Value, *, binary_output: bool) -> Value:
    if values.rank > 2:
        raise ModelError(f"it counts in a vector or in the rows of a matrix, not in {values.type}")
    by_row = values.rank == 2
    rows = ops.positions(values.shape, 0) if by_row else ops.from_dims(0)
    height = values.shape[0] if by_row else 1
    counts = _bin_counts(values, rows, height, size_in(size), weights, binary=binary_output)
    return counts if by_row else ops.flatten(counts)


@converters.add("SparseBincount")
def sparse_bincount(
    indices: Value, values: Value, shape: Value, size: Value, weights: Value, *, binary_output: bool
) -> Value:
    height, *others = ops.to_dims(shape, signed=False)
    if not others:
        return dense_bincount(values, size, weights, binary_output=binary_output)
    rows = checked_indices(ops.flatten(ops.narrow(indices, 1, 0, 1)), height)
    return _bin_counts(values, rows, height, size_in(size), weights, binary=binary_output)


@converters.add("RaggedBincount")
def ragged_bincount(
    splits: Value, values: Value, size: Value, weights: Value, *, binary_output: bool
) -> Value:
    rows, _ = places_of(splits, values.size)
    return _bin_counts(values, rows, splits.size - 1, size_in(size), weights, binary=binary_output)


@converters.add("HistogramFixedWidth")
def histogram(values: Value, value_range: Value, nbins: Value, *, dtype: DType) -> Value:
    """What lies outside the range counts for the bin at that end."""
    count = size_in(nbins)
    require(dims.less(0, count), "a histogram cannot have {} bins", count)
    low, high = ops.split(value_range, [1, 1], 0)
    require_all(
        (low < high) & ~ops.is_nan(ops.flatten(values)), "an empty range or a NaN in a histogram"
    )
    step = (ops.cast(high, FLOAT64) - ops.cast(low, FLOAT64)) / count
    bins = ops.cast(ops.maximum(ops.flatten(values), low) - low, FLOAT64) / step
    return ops.tally(ops.cast(ops.minimum(bins, count - 1), INT64), count, ops.constant(1, dtype))
