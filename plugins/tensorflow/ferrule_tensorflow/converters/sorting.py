"""Sorting, searching and finding distinct elements."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence

from ferrule import ModelError, ops
from ferrule.frontend import ConverterMap
from ferrule.ir import FLOAT32, FLOAT64, INT32, INT64, DType, Value, dims
from ferrule_tensorflow.operands import is_float, require_rank, require_shape, size_in

converters = ConverterMap()


@converters.add("TopKV2", ignores=["sorted"])
def top_k(x: Value, k: Value, *, index_type: DType = INT32) -> tuple[Value, Value]:
    values, indices = ops.top_k(x, size_in(k))
    return values, ops.cast(indices, index_type)


@converters.add("NthElement")
def nth_element(x: Value, n: Value, *, reverse: bool) -> Value:
    place = size_in(n)
    first, _ = ops.top_k(x, place + 1, largest=reverse)
    return ops.squeeze(ops.narrow(first, -1, place, 1), [-1])


@converters.add("InTopKV2")
def in_top_k(predictions: Value, targets: Value, k: Value) -> Value:
    """A tie counts as inside. A target out of range, or a row that is not finite, does not."""
    batch, classes = predictions.shape
    require_shape(targets, [batch], "targets")
    hot = ops.one_hot(targets, classes)
    own = ops.reduce("max", ops.where(hot, predictions, -math.inf), [1], keepdims=True)
    ahead = ops.reduce("sum", ops.cast(predictions > own, INT64), [1])
    sound = ops.reduce("max", hot, [1]) & ops.reduce("min", ops.is_finite(predictions), [1])
    return sound & (ahead < ops.cast(k, INT64))


def _bound(
    precedes: Callable[[Value, Value], Value], rows: Value, values: Value, *, out_type: DType
) -> Value:
    require_rank(rows, 2)
    require_shape(values, (rows.shape[0], *values.shape[-1:]), "values")
    return ops.cast(ops.bisect(rows, values, precedes), out_type)


def _is_not_above(pivot: Value, value: Value) -> Value:
    """Negated, so that a NaN goes to the end."""
    return ~(value < pivot)


converters.add("LowerBound")(functools.partial(_bound, operator.lt))
converters.add("UpperBound")(functools.partial(_bound, _is_not_above))


@converters.add("Bucketize")
def bucketize(x: Value, *, boundaries: Sequence[float]) -> Value:
    values = x if x.dtype == FLOAT64 else ops.cast(x, FLOAT32)
    edges = ops.constant(boundaries, values.dtype)
    return ops.cast(ops.bisect(edges, values, _is_not_above), INT32)


@converters.add("ListDiff")
def difference(x: Value, y: Value, *, out_idx: DType) -> tuple[Value, Value]:
    require_rank(x, 1)
    require_rank(y, 1)
    ordered, _ = ops.top_k(y, y.size, largest=False)
    places = ops.bisect(ordered, x, operator.lt)
    found = ops.equal(ops.gather(ops.pad(ordered, [0], [1]), places), x) & (places < y.size)
    kept = ops.flat_nonzero(~found)
    return ops.gather(x, kept), ops.cast(kept, out_idx)


@converters.add("Unique", "UniqueWithCounts", "UniqueV2", "UniqueWithCountsV2")
def unique(x: Value, axis: Value | None = None, *, out_idx: DType) -> list[Value]:
    axes = () if axis is None else ops.to_ints(axis, "axis")
    if len(axes) > 1 or (not axes and x.rank != 1):
        raise ModelError(f"it takes a vector or one axis, not {x.type} and {list(axes)}")
    along = axes[0] if axes else 0
    slices = ops.move_axis(x, along, 0)
    rows = ops.reshape(slices, [slices.shape[0], dims.product(slices.shape[1:])])
    _, first, inverse, counts = ops.unique(_keys(rows), ascending=False)
    return [ops.gather(x, first, along), ops.cast(inverse, out_idx), ops.cast(counts, out_idx)]


def _keys(rows: Value) -> Value:
    """NaN equals nothing, so a row that has one is told from all others by its place."""
    if not is_float(rows):
        return rows
    has_nan = ops.reduce("max", ops.is_nan(rows), [1], keepdims=True)
    places = ops.cast(ops.where(has_nan, ops.positions(rows.shape, 0), 0), FLOAT64)
    return ops.concat([ops.cast(rows, FLOAT64), places], 1)
