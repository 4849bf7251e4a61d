"""Resizing images. Filters are separable, so the axes are blended one at a time."""

from __future__ import annotations

import functools
import operator
from collections.abc import Mapping
from typing import Literal

from ferrule.errors import ModelError
from ferrule.frozen import frozen
from ferrule.ir import FLOAT32, FLOAT64, INT64, Dim, DType, Value, dims, require
from ferrule.ops.basic.casting import cast
from ferrule.ops.basic.common import normalize_axes, require_sizes
from ferrule.ops.basic.elementwise import as_value, ceil, clip, equal, floor, maximum, where
from ferrule.ops.basic.literals import from_dims, to_dim
from ferrule.ops.basic.movement import broadcast_to, reshape
from ferrule.ops.tensor.creation import iota
from ferrule.ops.tensor.indexing import gather
from ferrule.ops.tensor.reduction import reduce
from ferrule.ops.vision.blending import Taps, blend
from ferrule.ops.vision.interpolation import (
    RADIUS,
    Mode,
    blending_type,
    filter_weight,
    neighbours,
    round_to,
)


@frozen
class Resampling:
    """How `resize` computes an element.

    Attributes:
        mode: The filter.
        alignment: Where element `i` of the result lies in the source.
            `origin`: at `i / scale`.
            `half_pixel`: at `(i + 0.5) / scale - 0.5`.
            `half_pixel_unshifted`: at `(i + 0.5) / scale`.
            `half_pixel_or_first`: as `half_pixel`, but a result of one element lies at 0.
            `half_pixel_centered`: as `half_pixel`, moved so that the two centres coincide.
            `corners`: the first and the last elements coincide.
        rounding: How `nearest` picks an element.
        cubic_slope: The free parameter of the cubic filter.
        antialias: Whether a filter widens by as much as its axis shrinks.
        exclude_outside: Whether a filter leaves out what lies beyond an edge. If not, the edge
            element stands in for it.
        float32_ratio: Whether a coordinate is a product with `1 / scale`, and both are rounded to
            float32. Far along an axis, that moves an element by enough to show.
    """

    mode: Mode = "nearest"
    alignment: Literal[
        "origin",
        "half_pixel",
        "half_pixel_unshifted",
        "half_pixel_or_first",
        "half_pixel_centered",
        "corners",
    ] = "half_pixel"
    rounding: Literal["floor", "ceil", "half_down", "half_up"] = "half_down"
    cubic_slope: float = -0.75
    antialias: bool = False
    exclude_outside: bool = False
    float32_ratio: bool = False


@frozen
class _Axis:
    """An axis that goes from `length` elements to `size`. `resize` explains the rest."""

    index: int
    length: Dim
    size: Dim
    scale: Value | None
    region: tuple[Value, Value] | None
    float32_ratio: bool

    @property
    def dtype(self) -> DType:
        """The type of coordinates."""
        return FLOAT64 if self.scale is None else self.scale.dtype

    def unscaled(self, distance: Value) -> Value:
        """A distance in the result as one in the source. It rounds once, so a tie stays a tie."""
        if self.float32_ratio:
            ratio = self._divided(as_value(1, self.dtype))
            return cast(cast(distance, FLOAT32) * cast(ratio, FLOAT32), self.dtype)
        return self._divided(distance)

    def _divided(self, distance: Value) -> Value:
        return distance * self.length / self.size if self.scale is None else distance / self.scale

    def is_unchanged(self) -> Value:
        """Whether the result is the source, as a boolean that is constant if that can be known."""
        tests = [equal(from_dims(self.size), self.length)]
        if self.scale is not None:
            tests.append(equal(self.scale, 1))
        if self.region is not None:
            tests += [equal(self.region[0], 0), equal(self.region[1], 1)]
        failed = [test for test in tests if _is_known(test, False)]
        return failed[0] if failed else functools.reduce(operator.and_, tests)

    def spread(self, vector: Value, x: Value) -> Value:
        """Something that runs along this axis, in a shape that broadcasts against `x`."""
        return reshape(vector, [*vector.shape, *[1] * (x.rank - 1 - self.index)])

    def index_of(self, whole: Value) -> Value:
        """Whole coordinates as indices, which stop at the edges."""
        return clip(cast(whole, INT64), 0, self.length - 1)

    @property
    def shrinks(self) -> bool:
        """Whether it does, or is likely to: a fixed size is most often for a larger image."""
        is_fitted = isinstance(self.size, int) and not isinstance(self.length, int)
        return is_fitted or dims.less(self.size, self.length) == 1

    def contains(self, at: Value) -> Value:
        """Which coordinates lie within the source."""
        return (at >= 0) & (at <= self.length - 1)


def resize(
    x: Value,
    sizes: Mapping[int, Dim],
    how: Resampling,
    *,
    scales: Mapping[int, Value] | None = None,
    regions: Mapping[int, tuple[Value, Value]] | None = None,
    fill: float = 0.0,
) -> Value:
    """`x` with new `sizes` on some axes. Integers round to nearest and saturate.

    Args:
        x: A tensor of any rank.
        sizes: The size of the result, by axis.
        how: The filter and its placement.
        scales: By axis, a scalar to use in place of the exact ratio of the sizes. Coordinates are
            computed in its floating type.
        regions: By axis, where the first and the last element of the result lie, as scalars from
            0 at the source's first element to 1 at its last. This overrides the alignment.
        fill: The value of what a region puts outside the source.
    """
    scales, regions = scales or {}, regions or {}
    require_sizes(tuple(sizes.values()))
    axes = [
        _Axis(
            index, x.shape[index], sizes[key], scales.get(key), regions.get(key), how.float32_ratio
        )
        for key, index in zip(sizes, normalize_axes(sizes, x.rank), strict=True)
    ]
    axes = [axis for axis in axes if not _is_known(axis.is_unchanged(), True)]
    if not axes:
        return x
    repeats = {axis.index: count for axis in axes if (count := _repeats(axis, how)) is not None}
    result = x if how.mode == "nearest" else cast(x, blending_type(x.dtype))
    outside = []
    # Whole rows are cheaper to take than single elements, so inner axes go when rows are fewest.
    for axis in sorted(
        axes, key=lambda axis: axis.index - x.rank if axis.shrinks else x.rank - axis.index
    ):
        if axis.index not in repeats:
            at = _coordinates(axis, how)
            result = _resample(result, axis, at, how)
            if axis.region is not None:
                outside.append(axis.spread(~axis.contains(at), x))
    result = _repeat(result, repeats)
    for mask in outside:
        result = where(mask, cast(as_value(fill, FLOAT64), result.dtype), result)
    return result if how.mode == "nearest" else round_to(result, x.dtype)


def _is_known(condition: Value, truth: bool) -> bool:
    return condition.constant is not None and bool(condition.constant) == truth


def _repeats(axis: _Axis, how: Resampling) -> int | None:
    """How often each element appears in the result, if repeating them is all that happens."""
    if how.mode != "nearest" or how.alignment == "corners" or axis.region is not None:
        return None
    count = dims.floordiv(axis.size, axis.length)
    if not isinstance(count, int) or count < 1 or count * axis.length != axis.size:
        return None
    if axis.scale is not None and not _is_known(equal(axis.scale, count), True):
        return None
    from_edge = how.alignment in ("origin", "half_pixel_unshifted")
    return count if how.rounding in (["floor"] if from_edge else ["half_down", "half_up"]) else None


def _repeat(x: Value, repeats: Mapping[int, int]) -> Value:
    if not repeats:
        return x
    groups = [[size, repeats[i]] if i in repeats else [size] for i, size in enumerate(x.shape)]
    spaced = reshape(x, [size for first, *rest in groups for size in (first, *[1] * len(rest))])
    repeated = broadcast_to(spaced, [size for group in groups for size in group])
    return reshape(repeated, map(dims.product, groups))


def _coordinates(axis: _Axis, how: Resampling) -> Value:
    """Where each element of the result lies in the source."""
    at = cast(iota(axis.size), axis.dtype)
    last, gaps, several = axis.length - 1, dims.maximum(axis.size - 1, 1), from_dims(axis.size) > 1
    if axis.region is not None:
        # In float64 the product is exact, so a region that ends at 1 ends on the last element.
        start, end = (cast(bound, FLOAT64) for bound in axis.region)
        share = where(several, cast(at, FLOAT64), 0.5)
        return (start * (gaps - share) + end * share) * last / gaps
    if how.alignment == "corners":
        return cast(at, FLOAT64) * last / gaps
    if how.alignment == "origin":
        return axis.unscaled(at)
    middle = axis.unscaled(at + 0.5)
    if how.alignment == "half_pixel":
        return middle - 0.5
    if how.alignment == "half_pixel_unshifted":
        return where(axis.is_unchanged(), at, middle)
    if how.alignment == "half_pixel_or_first":
        return where(several, middle - 0.5, 0)
    if how.alignment == "half_pixel_centered":
        return (axis.length - axis.unscaled(as_value(axis.size, axis.dtype))) / 2 + middle - 0.5
    raise ModelError(f"{how.alignment!r} is not an alignment")


def _resample(x: Value, axis: _Axis, at: Value, how: Resampling) -> Value:
    fits = dims.any_of(dims.less(0, axis.length), dims.equal(axis.size, 0))
    require(fits, "cannot resize an empty axis to {} elements", axis.size)
    if how.mode == "nearest":
        return gather(x, axis.index_of(_round(at, how.rounding)), axis.index)
    stretch, reach = _stretch(axis, how.mode) if how.antialias else (None, RADIUS[how.mode])
    whole, distances = neighbours(at, reach)
    if stretch is not None:
        distances = distances / cast(stretch, at.dtype)
    weights = filter_weight(how.mode, distances, how.cubic_slope)
    if how.exclude_outside:
        weights = where(axis.contains(whole), weights, 0)
    if how.exclude_outside or how.antialias:
        weights = weights / reduce("sum", weights, [0], keepdims=True)
    # The axis may turn out to be a batch that keeps its size, and a NaN must not leak along it.
    indices = where(axis.is_unchanged() & equal(weights, 0), -1, axis.index_of(whole))
    return blend(x, [Taps(indices, weights)], axis.index)


def _round(at: Value, rounding: str) -> Value:
    if rounding in ("floor", "half_up"):
        return floor(at if rounding == "floor" else at + 0.5)
    if rounding in ("ceil", "half_down"):
        return ceil(at if rounding == "ceil" else at - 0.5)
    raise ModelError(f"{rounding!r} is not a way of rounding")


def _stretch(axis: _Axis, mode: Mode) -> tuple[Value, Dim]:
    """How much a filter widens as its axis shrinks, and how many elements it then reaches."""
    stretch = maximum(axis.unscaled(as_value(1, axis.dtype)), 1)
    if axis.scale is not None:
        return stretch, to_dim(cast(ceil(RADIUS[mode] * stretch), INT64), signed=False)
    shrunk = dims.ceildiv(RADIUS[mode] * axis.length, dims.maximum(axis.size, 1))
    return stretch, dims.maximum(shrunk, RADIUS[mode])
