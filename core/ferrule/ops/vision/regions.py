"""Pooling regions of interest to one size.

Averages are one `Blend`, whose taps are those of all a bin's samples. For maxima a loop takes the
regions in turn, so that its intermediates stay small however many there are.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from ferrule.errors import ModelError
from ferrule.ir import INT64, Dim, DType, Value, require
from ferrule.ops.basic.casting import cast, recast
from ferrule.ops.basic.common import same_shape
from ferrule.ops.basic.elementwise import ceil, clip, floor, maximum, minimum, sign, where, widen
from ferrule.ops.basic.literals import from_dims, to_dim
from ferrule.ops.basic.movement import move_axis, narrow, reshape, transpose
from ferrule.ops.control.flow import for_loop
from ferrule.ops.control.sequences import sequence, sequence_concat, sequence_insert
from ferrule.ops.tensor.creation import full, iota
from ferrule.ops.tensor.indexing import gather, wrap_index
from ferrule.ops.tensor.reduction import reduce
from ferrule.ops.tensor.shaping import squeeze, unsqueeze
from ferrule.ops.vision.blending import Taps
from ferrule.ops.vision.sampling import blend_pixels, pixels_at, taps_at

_WITHIN_BIN = (1, 3)
"""A region's points are `[rows, points in a row, columns, points in a column]`."""


def roi_align(
    x: Value,
    boxes: Value,
    images: Value,
    bins: tuple[int, int],
    *,
    scale: float = 1.0,
    samples: int = 0,
    half_pixel: bool = True,
    largest_term: bool = False,
) -> Value:
    """Average bilinear samples of `[N, C, H, W]` over the bins of each box: `[boxes, C, *bins]`.

    Args:
        x: The images.
        boxes: `[boxes, 4]`, as left, top, right and bottom.
        images: The image that each box is in.
        bins: How many rows and columns a box is cut into.
        scale: Turns the boxes' units into pixels.
        samples: How many points a bin has along each axis; 0 takes about one for each pixel.
        half_pixel: Whether pixels are centred at halves. If not, they are centred at whole
            coordinates, and a box is at least one pixel wide.
        largest_term: Take the greatest of the weighted pixels that go into a bin's samples.
    """
    _require_boxes(x, boxes, images, bins)
    corners, wide = widen(boxes) * scale - 0.5 * half_pixel, widen(x)

    def grids(corners: Value) -> list[_Samples]:
        return [
            _Samples.of(
                start, end - start if half_pixel else maximum(end - start, 1), count, samples
            )
            for (start, end), count in zip(_spans(corners), bins, strict=True)
        ]

    def largest(box: Value, image: Value) -> Value:
        rows, columns = grids(unsqueeze(box, [0]))
        (down, from_rows), (across, from_columns) = (
            [_along(transpose(squeeze(part, [1]), [1, 0]), axis) for part in grid.taps(size)]
            for axis, (grid, size) in enumerate(zip((rows, columns), x.shape[2:], strict=True))
        )
        weights = unsqueeze(cast(from_rows * from_columns, wide.dtype), [-1])
        terms = pixels_at(wide, image, [down, across]) * weights
        return where(from_dims(rows.most * columns.most) > 0, reduce("max", terms, _WITHIN_BIN), 0)

    if largest_term:
        return _pool_each(x, corners, images, bins, largest)
    axes = []
    for axis, grid in enumerate(grids(corners)):
        indices, weights = grid.taps(x.shape[2 + axis])
        shares = weights / maximum(grid.counts, 1)
        axes.append(Taps(unsqueeze(indices, [3 - axis]), unsqueeze(shares, [3 - axis])))
    pooled = blend_pixels(wide, unsqueeze(wrap_index(images, x.shape[0]), [1, 2]), axes)
    return recast(move_axis(pooled, -1, 1), x.dtype)


class _Samples(NamedTuple):
    """The points of some boxes along one axis.

    Attributes:
        at: Their coordinates, `[most, boxes, bins]`.
        counts: How many of them each box has in a bin, `[boxes, 1]`.
    """

    at: Value
    counts: Value
    most: Dim

    @classmethod
    def of(cls, start: Value, length: Value, bins: int, samples: int) -> _Samples:
        step = length / bins
        counts = full(step.shape, samples, step.dtype) if samples else maximum(ceil(step), 0)
        most = samples or to_dim(maximum(reduce("max", cast(counts, INT64)), 0), signed=False)
        within = (_numbers(most, step.dtype) + 0.5) * step / counts
        return cls(start + cast(iota(bins), step.dtype) * step + within, counts, most)

    def taps(self, size: Dim) -> Taps:
        """`[2 * most, boxes, bins]`. A point up to one pixel outside takes the edge's value."""
        is_used = _numbers(self.most, self.at.dtype) < self.counts
        is_inside = is_used & (self.at >= -1) & (self.at <= size)
        at = where(is_inside, clip(self.at, 0, size - 1), 0)
        indices, weights = taps_at(at, size, "linear", "edge")
        shape = (2 * self.most, *at.shape[1:])
        return Taps(reshape(where(is_inside, indices, -1), shape), reshape(weights, shape))


def _numbers(count: Dim, dtype: DType) -> Value:
    return reshape(cast(iota(count), dtype), [count, 1, 1])


def roi_max_pool(
    x: Value, boxes: Value, images: Value, bins: tuple[int, int], *, scale: float = 1.0
) -> Value:
    """The maximum of each bin of each box, whose corners round to pixels; 0 for an empty bin.

    The operands are those of `roi_align`.
    """
    _require_boxes(x, boxes, images, bins)

    def pool_one(box: Value, image: Value) -> Value:
        axes = []
        for axis, (start, end) in enumerate(_spans(box)):
            size, step = x.shape[2 + axis], maximum(end - start + 1, 1) / bins[axis]
            index = unsqueeze(cast(iota(bins[axis]), box.dtype), [1])
            low = clip(cast(start + floor(index * step), INT64), 0, size)
            high = clip(cast(start + ceil((index + 1) * step), INT64), 0, size)
            widest = to_dim(maximum(reduce("max", high - low), 1), signed=False)
            at = maximum(
                minimum(low + iota(widest), high - 1), 0
            )  # a narrower bin repeats its last
            axes.append(_along(where(low < high, at, -1), axis))
        return reduce("max", pixels_at(x, image, axes), _WITHIN_BIN)

    corners = widen(boxes) * scale
    return _pool_each(x, sign(corners) * floor(abs(corners) + 0.5), images, bins, pool_one)


def _require_boxes(x: Value, boxes: Value, images: Value, bins: tuple[int, int]) -> None:
    if x.rank != 4 or min(bins) < 1:
        raise ModelError(f"cannot pool regions of {x.type} into {bins[0]} by {bins[1]} bins")
    fits = same_shape(boxes.shape, (*images.shape, 4)) if images.rank == 1 else 0
    require(fits, "boxes of shape {} do not fit indices of shape {}", boxes.shape, images.shape)


def _spans(box: Value) -> list[tuple[Value, Value]]:
    """Where a box starts and ends, down and then across."""
    left, top, right, bottom = (narrow(box, -1, corner, 1) for corner in range(4))
    return [(top, bottom), (left, right)]


def _along(points: Value, axis: int) -> Value:
    """The `[bins, points in a bin]` of one axis, in their place among a region's points."""
    return unsqueeze(points, [2, 3] if axis == 0 else [0, 1])


def _pool_each(
    x: Value,
    boxes: Value,
    images: Value,
    bins: tuple[int, int],
    pool_one: Callable[[Value, Value], Value],
) -> Value:
    """Stack the `[*bins, C]` that `pool_one(box, image)` gives for each box, channels first."""
    count, images = boxes.shape[0], wrap_index(images, x.shape[0])

    def step(index: Value, pooled: Value) -> list[Value]:
        return [sequence_insert(pooled, pool_one(gather(boxes, index), gather(images, index)))]

    (pooled,) = for_loop(count, [sequence()], step)
    stacked = reshape(sequence_concat(pooled, 0, stack=True), [count, *bins, x.shape[1]])
    return recast(move_axis(stacked, -1, 1), x.dtype)
