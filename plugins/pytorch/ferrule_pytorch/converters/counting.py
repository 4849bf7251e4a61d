"""Operators that count elements. The size of most of their results depends on the data."""

from __future__ import annotations

from ferrule import ops
from ferrule.frontend import Context, ConverterMap
from ferrule.ir import FLOAT32, FLOAT64, INT64, Dim, Kind, Operand, Value, dims, kind, require
from ferrule_pytorch.semantics.addressing import from_front, put_slices, with_an_axis
from ferrule_pytorch.semantics.promotion import converted, result_type

converters = ConverterMap()


@converters.add("aten::nonzero")
def nonzero(x: Value) -> Value:
    return ops.transpose(ops.nonzero(x), [1, 0])


@converters.add("aten::nonzero_static")
def nonzero_static(x: Value, *, size: Dim, fill_value: int) -> Value:
    found = nonzero(x)
    return ops.pad(found, [0, 0], [size - found.shape[0], 0], fill=fill_value)


@converters.add("aten::bincount")
def bincount(x: Value, weights: Value | None = None, least: Dim = 0) -> Value:
    x = ops.cast(x, INT64)
    top = ops.maximum(ops.reduce("max", x), -1)
    count = dims.maximum(ops.to_dim(top + 1, signed=False), least)
    if weights is not None:
        weights = ops.cast(weights, FLOAT32 if weights.dtype == FLOAT32 else FLOAT64)
    return ops.tally(from_front(x, count), count, weights)


@converters.add("aten::repeat_interleave.Tensor")
def repeat_interleave(repeats: Value, *, output_size: Dim | None, context: Context) -> Value:
    """Each index as often as `repeats` says: the number of runs that end at or before a place."""
    repeats = ops.cast(repeats, INT64)
    is_valid = ops.reduce("min", repeats >= 0)
    require(ops.to_dim(is_valid), "a number of repeats is negative")
    total = ops.to_dim(ops.reduce("sum", ops.maximum(repeats, 0)), signed=False)
    if output_size is not None:
        message = "the repeats add up to {}, but output_size is {}"
        require(dims.equal(total, output_size), message, total, output_size)
        total = output_size
    ends = ops.tally(ops.cumulative("sum", repeats, 0), total + 1)
    return ops.cast(ops.cumulative("sum", ops.narrow(ends, 0, 0, total), 0), result_type(context))


@converters.add("aten::histc")
def histc(x: Value, bins: int, low: Operand, high: Operand) -> Value:
    """Equal bounds stand for the data's own. Elements outside the bounds are not counted."""
    values = ops.flatten(ops.widen(x) if kind(x.dtype) is Kind.FLOAT else ops.cast(x, FLOAT64))
    left, right = converted(low, values.dtype), converted(high, values.dtype)
    if low == high:
        left, right = ops.reduce("min", values), ops.reduce("max", values)
        margin = ops.cast(ops.equal(left, right), values.dtype)
        left, right = left - margin, right + margin
        is_finite = ops.reduce("min", ops.is_finite(values))
        require(ops.to_dim(is_finite), "the range of a histogram's data is not finite")
    place = ops.minimum(ops.cast((values - left) * bins / (right - left), INT64), bins - 1)
    counts = ops.tally(ops.where((values >= left) & (values <= right), place, bins), bins + 1)
    return ops.cast(ops.narrow(counts, 0, 0, bins), x.dtype)


def _runs(x: Value, axis: int) -> tuple[Value, Value, Value]:
    """The first slice of each run of equal ones, the run of each slice, and the runs' lengths.

    NaN equals nothing, so each is a run of its own.
    """
    slices = ops.move_axis(x, axis, 0)
    places = ops.iota(slices.shape[0])
    previous = ops.gather(slices, ops.maximum(places - 1, 0))
    differs = ops.reduce("max", ops.not_equal(slices, previous), range(1, x.rank))
    starts = differs | ops.equal(places, 0)
    first = ops.flat_nonzero(starts)
    run = ops.cumulative("sum", ops.cast(starts, INT64), 0) - 1
    return ops.gather(x, first, axis), run, ops.tally(run, first.size)


def _sorted_runs(x: Value, axis: int, keys: Value) -> tuple[Value, Value, Value]:
    """`_runs` of the slices in the order of their `keys`."""
    _, order = ops.top_k(keys, keys.size, largest=False)
    distinct, run, counts = _runs(ops.gather(x, order, axis), axis)
    return distinct, put_slices(run, 0, order, run), counts


@converters.add("aten::_unique", "aten::_unique2")
def unique(x: Value, *_options: bool) -> tuple[Value, Value, Value]:
    """On the CPU the result is sorted, whether or not that is asked for."""
    distinct, inverse, counts = _sorted_runs(ops.flatten(x), 0, ops.flatten(x))
    return distinct, ops.reshape(inverse, x.shape), counts


@converters.add("aten::unique_dim")
def unique_dim(x: Value, dim: int, *_options: bool) -> tuple[Value, Value, Value]:
    x = with_an_axis(x)
    _, _, ranks, _ = ops.unique(x, dim)
    return _sorted_runs(x, dim, ranks)


@converters.add("aten::unique_consecutive")
def unique_consecutive(
    x: Value, _return_inverse: bool, _return_counts: bool, dim: int | None = None
) -> tuple[Value, Value, Value]:
    if dim is not None and x.rank:
        return _runs(x, dim)
    distinct, inverse, counts = _runs(ops.flatten(x), 0)
    return distinct, ops.reshape(inverse, x.shape), counts


@converters.add("aten::unique_dim_consecutive")
def unique_dim_consecutive(x: Value, dim: int, *_options: bool) -> tuple[Value, Value, Value]:
    return _runs(x, dim)
