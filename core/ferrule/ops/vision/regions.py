"""Pooling regions of interest to one size.

A loop takes the regions in turn. Each reads as many pixels as its own size calls for, and its
intermediates stay small however many regions there are.
"""

from __future__ import annotations

import functools
from collections.abc import Callable

from ferrule.errors import ModelError
from ferrule.ir import INT64, Dim, Value, dims, require
from ferrule.ops.basic.casting import cast, recast
from ferrule.ops.basic.common import same_shape
from ferrule.ops.basic.elementwise import ceil, clip, floor, maximum, minimum, sign, where, widen
from ferrule.ops.basic.literals import from_dims, to_dim
from ferrule.ops.basic.movement import move_axis, narrow, reshape
from ferrule.ops.control.flow import for_loop
from ferrule.ops.control.sequences import sequence, sequence_concat, sequence_insert
from ferrule.ops.tensor.creation import iota
from ferrule.ops.tensor.indexing import gather, wrap_index
from ferrule.ops.tensor.reduction import reduce
from ferrule.ops.tensor.shaping import unsqueeze
from ferrule.ops.vision.sampling import Pixels, Tap, taps_at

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
    pixels = Pixels(widen(x))

    def pool_one(box: Value, image: Value) -> Value:
        axes, counts = [], []
        for axis, (start, end) in enumerate(_spans(box - 0.5 if half_pixel else box)):
            step = (end - start if half_pixel else maximum(end - start, 1)) / bins[axis]
            count = samples or to_dim(cast(maximum(ceil(step), 0), INT64), signed=False)
            within = (cast(iota(count), box.dtype) + 0.5) * step / count
            at = start + unsqueeze(cast(iota(bins[axis]), box.dtype), [1]) * step + within
            axes.append(_bilinear_taps(_along(at, axis), x.shape[2 + axis]))
            counts.append(count)
        first, *others = pixels.terms(image, axes)
        if largest_term:
            largest = reduce("max", functools.reduce(maximum, others, first), _WITHIN_BIN)
            return where(from_dims(dims.product(counts)) > 0, largest, 0)
        total = reduce("sum", sum(others, first), _WITHIN_BIN)
        return total / dims.maximum(dims.product(counts), 1)

    return _pool_each(x, widen(boxes) * scale, images, bins, pool_one)


def _bilinear_taps(at: Value, size: Dim) -> list[Tap]:
    """A point up to one pixel outside the image takes the edge's value; one further out is 0."""
    inside = (at >= -1) & (at <= size)
    taps = taps_at(clip(at, 0, size - 1), size, "linear", "edge")
    return [Tap(tap.index, tap.weight, inside) for tap in taps]


def roi_max_pool(
    x: Value, boxes: Value, images: Value, bins: tuple[int, int], *, scale: float = 1.0
) -> Value:
    """The maximum of each bin of each box, whose corners round to pixels; 0 for an empty bin.

    The operands are those of `roi_align`.
    """
    _require_boxes(x, boxes, images, bins)
    pixels = Pixels(x)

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
            axes.append([Tap(_along(at, axis), inside=_along(low < high, axis))])
        (seen,) = pixels.terms(image, axes)
        return reduce("max", seen, _WITHIN_BIN)

    corners = widen(boxes) * scale
    return _pool_each(x, sign(corners) * floor(abs(corners) + 0.5), images, bins, pool_one)


def _require_boxes(x: Value, boxes: Value, images: Value, bins: tuple[int, int]) -> None:
    if x.rank != 4 or min(bins) < 1:
        raise ModelError(f"cannot pool regions of {x.type} into {bins[0]} by {bins[1]} bins")
    fits = same_shape(boxes.shape, (*images.shape, 4)) if images.rank == 1 else 0
    require(fits, "boxes of shape {} do not fit indices of shape {}", boxes.shape, images.shape)


def _spans(box: Value) -> list[tuple[Value, Value]]:
    """Where a box starts and ends, down and then across."""
    left, top, right, bottom = (narrow(box, 0, corner, 1) for corner in range(4))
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
