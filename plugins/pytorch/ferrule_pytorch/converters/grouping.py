"""Reductions over groups of elements: the bins of a histogram, and the segments of an axis."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ferrule import UnsupportedError, ops
from ferrule.frontend import ConverterMap
from ferrule.ir import FLOAT64, INT64, Dim, Value, dims, require
from ferrule_pytorch.semantics.addressing import Combine, put_slices, replaced

# ruff: noqa: A002 (the schemas have a keyword called range)

converters = ConverterMap()

_SEGMENT_REDUCTIONS: dict[str, tuple[Combine, float]] = {
    "sum": ("add", 0),
    "mean": ("add", 0),
    "prod": ("multiply", 1),
    "min": ("minimum", math.inf),
    "max": ("maximum", -math.inf),
}


def _interval(edges: Value, x: Value) -> Value:
    """The index of the last of the sorted `edges` that is at most `x`; -1 if none is."""
    return ops.bisect(edges, x, lambda edge, value: edge <= value) - 1


def _even_edges(x: Value, count: int, bounds: Sequence[float] | None) -> Value:
    """The edges of equal bins between `bounds`, or else over all of `x`."""
    if bounds is None:
        is_empty = ops.from_dims(x.size) < 1
        low = ops.where(is_empty, 0, ops.cast(ops.reduce("min", x), FLOAT64))
        high = ops.where(is_empty, 1, ops.cast(ops.reduce("max", x), FLOAT64))
    else:
        low, high = (ops.constant(bound, FLOAT64) for bound in bounds)
    is_valid = (low <= high) & (high - low < math.inf)
    require(ops.to_dim(is_valid), "the range of a histogram is not a finite interval")
    margin = ops.cast(ops.equal(low, high), FLOAT64) / 2
    share = ops.cast(ops.iota(count + 1), FLOAT64) / count
    return ops.cast((low - margin) * (1 - share) + (high + margin) * share, x.dtype)


def _coordinates(points: Value) -> list[Value]:
    count = points.shape[-1]
    if not isinstance(count, int):
        raise UnsupportedError("the points of a histogram need a fixed number of coordinates")
    return [ops.flatten(column) for column in ops.split(points, [1] * count, -1)]


def _histogram(
    coordinates: Sequence[Value], edges: Sequence[Value], weight: Value | None, density: bool
) -> Value:
    """A bin includes its lower edge, and the last its upper one too."""
    shape = [ladder.size - 1 for ladder in edges]
    cell, inside = ops.constant(0, INT64), ops.constant(True)
    volumes = ops.constant(1, edges[0].dtype)
    for x, ladder, count in zip(coordinates, edges, shape, strict=True):
        lower, upper = ops.narrow(ladder, 0, 0, count), ops.narrow(ladder, 0, 1, count)
        place = _interval(lower, x)
        cell = cell * count + place
        inside = inside & (place >= 0) & (x <= ops.narrow(ladder, 0, count, 1))
        volumes = ops.unsqueeze(volumes, [-1]) * (upper - lower)
    weights = ops.where(
        inside, ops.constant(1, volumes.dtype) if weight is None else ops.flatten(weight), 0
    )
    empty = ops.full([dims.product(shape)], 0, volumes.dtype)
    totals = ops.reshape(put_slices(empty, 0, ops.where(inside, cell, 0), weights, "add"), shape)
    return totals / ops.reduce("sum", totals) / volumes if density else totals


@converters.add("aten::histogram.bins_tensor")
def histogram(x: Value, edges: Value, *, weight: Value | None, density: bool) -> list[Value]:
    return [_histogram([ops.flatten(x)], [edges], weight, density), edges]


@converters.add("aten::histogram.bin_ct")
def even_histogram(
    x: Value, count: int, *, range: Sequence[float] | None, weight: Value | None, density: bool
) -> list[Value]:
    return histogram(x, _even_edges(x, count, range), weight=weight, density=density)


@converters.add("aten::_histogramdd_bin_edges", ignores=["weight", "density"])
def grid_edges(
    points: Value, counts: Sequence[int], *, range: Sequence[float] | None
) -> list[Value]:
    return [
        _even_edges(x, count, None if range is None else range[2 * axis : 2 * axis + 2])
        for axis, (x, count) in enumerate(zip(_coordinates(points), counts, strict=True))
    ]


@converters.add("aten::_histogramdd_from_bin_tensors")
def grid_histogram(
    points: Value, edges: Sequence[Value], *, weight: Value | None, density: bool
) -> Value:
    return _histogram(_coordinates(points), edges, weight, density)


@converters.add("aten::_histogramdd_from_bin_cts")
def even_grid_histogram(
    points: Value,
    counts: Sequence[int],
    *,
    range: Sequence[float] | None,
    weight: Value | None,
    density: bool,
) -> Value:
    edges = grid_edges(points, counts, range=range)
    return grid_histogram(points, edges, weight=weight, density=density)


def _offsets(lengths: Value, total: Dim | None) -> Value:
    """Where each segment starts, and the last ends. If given, `total` must be that end."""
    lengths = ops.cast(lengths, INT64)
    if total is not None:
        fits = (lengths >= 0) & ops.equal(ops.reduce("sum", lengths, [-1], keepdims=True), total)
        message = "the lengths of the segments do not divide up an axis of size {}"
        require(ops.to_dim(ops.reduce("min", fits)), message, total)
    before = [0] * (lengths.rank - 1) + [1]
    return ops.pad(ops.cumulative("sum", lengths, -1), before, [0] * lengths.rank)


@converters.add("aten::segment_reduce")
def segment_reduce(
    x: Value,
    reduction: str,
    *,
    lengths: Value | None,
    indices: Value | None,
    offsets: Value | None,
    axis: int,
    unsafe: bool,
    initial: float | None,
) -> Value:
    axis = ops.normalize_axis(axis, x.rank)
    if offsets is None and lengths is not None:
        offsets = _offsets(lengths, None if unsafe else x.shape[axis])
    if offsets is None or indices is not None:
        raise UnsupportedError("segments must be given by their lengths or their offsets")
    offsets, count = ops.cast(offsets, INT64), offsets.shape[-1] - 1
    inner = range(axis + 1, x.rank)
    leading = x.shape[: axis + 1]
    # What lies in no segment lands in a spare one at the end, as index -1 or `count`.
    segment = _interval(offsets, ops.broadcast_to(ops.positions(leading, axis), leading))
    segment = ops.broadcast_to(ops.unsqueeze(segment, inner), x.shape)
    combine, neutral = _SEGMENT_REDUCTIONS[reduction.removeprefix("a")]  # amin is min
    terms = ops.widen(x)
    start = ops.full(
        replaced(x.shape, axis, count + 1), neutral if initial is None else initial, terms.dtype
    )
    result = ops.narrow(ops.scatter_elements(start, segment, terms, axis, combine), axis, 0, count)
    if reduction == "mean":
        sizes = ops.narrow(offsets, -1, 1, count) - ops.narrow(offsets, -1, 0, count)
        sizes = sizes if initial is None else ops.maximum(sizes, 1)
        result = result / ops.cast(ops.unsqueeze(sizes, inner), terms.dtype)
    return ops.cast(result, x.dtype)
