"""Sampling images at arbitrary points: flow fields, affine maps and deformable convolution."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Literal

from ferrule.errors import ModelError
from ferrule.ir import INT64, Dim, DType, Value, dims, require
from ferrule.ops.basic.casting import cast, recast
from ferrule.ops.basic.common import same_shape
from ferrule.ops.basic.elementwise import clip, maximum, minimum, round_even, where, widen
from ferrule.ops.basic.movement import broadcast_to, move_axis, reshape, transpose
from ferrule.ops.linalg.products import matmul
from ferrule.ops.nn.convolution import conv
from ferrule.ops.nn.window import Padding, Windowed, per_axis, window_padding
from ferrule.ops.tensor.creation import full, iota, positions
from ferrule.ops.tensor.indexing import gather
from ferrule.ops.tensor.shaping import split, squeeze, stack, unsqueeze
from ferrule.ops.vision.blending import Taps, blend
from ferrule.ops.vision.interpolation import RADIUS, Mode, blending_type, filter_weight, neighbours

Outside = Literal["zeros", "edge", "reflect", "symmetric"]
"""What lies beyond an image's edges; the last three as in `pad`."""

_CUBIC_SLOPE = -0.75


def taps_at(at: Value, size: Dim, mode: Mode, outside: Outside) -> Taps:
    """The taps that interpolate an axis of `size` elements at the coordinates `at`."""
    whole, distances = neighbours(at, RADIUS[mode])
    return Taps(_index_of(whole, size, outside), filter_weight(mode, distances, _CUBIC_SLOPE))


def _index_of(whole: Value, size: Dim, outside: Outside) -> Value:
    """It is negative for what counts as zero."""
    index = cast(whole, INT64)
    if outside in ("reflect", "symmetric"):
        repeats_edge = int(outside == "symmetric")
        period = dims.maximum(2 * (size - 1 + repeats_edge), 1)
        index = index % period
        return minimum(index, period - repeats_edge - index)
    return where(index < size, index, -1) if outside == "zeros" else clip(index, 0, size - 1)


def pixels_at(x: Value, image: Value, indices: Sequence[Value]) -> Value:
    """The pixels `[*points, C]` of `[N, C, ...]`, or zeros where an index is negative.

    `image` says which of the batch a point is in. It and the indices on each axis broadcast.
    """
    rows = reshape(move_axis(x, 1, -1), [dims.product((x.shape[0], *x.shape[2:])), x.shape[1]])
    row = image
    for index, size in zip(indices, x.shape[2:], strict=True):
        row = row * size + maximum(index, 0)
    present = functools.reduce(minimum, indices) >= 0
    return where(unsqueeze(present, [-1]), gather(rows, row), 0)


def blend_pixels(x: Value, image: Value, axes: Sequence[Taps]) -> Value:
    """Like `pixels_at`, but with taps on each axis."""
    in_batch = Taps(unsqueeze(image, [0]), full([1] * (1 + image.rank), 1, x.dtype))
    return blend(move_axis(x, 1, -1), [in_batch, *axes], 0)


def _sample(x: Value, coordinates: Sequence[Value], mode: Mode, outside: Outside) -> Value:
    """`[N, C, ...]` at one tensor of coordinates `[N, *points]` per axis, as `[N, *points, C]`."""
    axes, image = zip(coordinates, x.shape[2:], strict=True), positions(coordinates[0].shape, 0)
    if mode == "nearest":
        return pixels_at(x, image, [_index_of(round_even(at), size, outside) for at, size in axes])
    return blend_pixels(x, image, [taps_at(at, size, mode, outside) for at, size in axes])


def grid_sample(
    x: Value,
    grid: Value,
    *,
    mode: Mode = "linear",
    padding: Literal["zeros", "border", "reflection"] = "zeros",
    align_corners: bool = False,
) -> Value:
    """Sample `[N, C, ...]` at the points of `grid`, `[N, *points, axes]`, as `[N, C, *points]`.

    A point lists its coordinates from the last axis to the first. They run from -1 to 1 between
    the image's outer edges or, with `align_corners`, between the centres of its outer pixels.
    `nearest` rounds ties to even, and integers are truncated after they are interpolated.
    """
    rank, points = x.rank - 2, grid.shape[1:-1]
    fits = same_shape(grid.shape, (x.shape[0], *points, rank)) if rank > 0 else 0
    require(fits, "a grid of shape {} does not fit images of shape {}", grid.shape, x.shape)
    mirror: Outside = "reflect" if align_corners else "symmetric"
    outside: dict[str, Outside] = {"zeros": "zeros", "border": "edge", "reflection": mirror}
    coordinates = []
    for part, size in zip(split(widen(grid), [1] * rank, -1)[::-1], x.shape[2:], strict=True):
        shifted = squeeze(part, [-1]) + 1
        coordinates.append(shifted / 2 * (size - 1) if align_corners else (shifted * size - 1) / 2)
    source = x if mode == "nearest" else recast(x, blending_type(x.dtype))
    return move_axis(recast(_sample(source, coordinates, mode, outside[padding]), x.dtype), -1, 1)


def affine_grid(theta: Value, image: Sequence[Dim], *, align_corners: bool = False) -> Value:
    """The grid for `grid_sample` that maps an `image` by the matrices `[N, axes, axes + 1]`."""
    rank, wide = len(image), widen(theta)
    fits = same_shape(theta.shape[1:], (rank, rank + 1))
    require(fits, "matrices of shape {} cannot map an image of {}", theta.shape, tuple(image))
    columns = [
        broadcast_to(_centers(image, axis, wide.dtype, align_corners=align_corners), image)
        for axis in reversed(range(rank))
    ]
    points = stack([*columns, full(image, 1, wide.dtype)], -1)
    mapped = matmul(reshape(points, [dims.product(image), rank + 1]), transpose(wide, [0, 2, 1]))
    return recast(reshape(mapped, [theta.shape[0], *image, rank]), theta.dtype)


def _centers(image: Sequence[Dim], axis: int, dtype: DType, *, align_corners: bool) -> Value:
    """The centres of the pixels along `axis`, on a scale from -1 to 1."""
    twice, size = cast(2 * positions(image, axis), dtype), image[axis]
    return (twice / dims.maximum(size - 1, 1) if align_corners else (twice + 1) / size) - 1


def deform_conv(
    x: Value,
    weights: Value,
    offsets: Value,
    bias: Value | None = None,
    mask: Value | None = None,
    *,
    strides: Sequence[int] | None = None,
    dilations: Sequence[int] | None = None,
    padding: Padding = "valid",
    groups: int = 1,
    offset_groups: int = 1,
) -> Value:
    """`conv`, with each tap moved by its `offsets`, read linearly, and scaled by its `mask`.

    `offsets` is `[N, offset_groups * taps * axes, *places]`, and `mask` the same without `axes`.
    """
    if x.rank < 3 or x.rank != weights.rank or offset_groups < 1:
        raise ModelError(f"cannot convolve {x.type} with {weights.type} in {offset_groups} groups")
    (batch, channels, *image), kernel, rank = x.shape, weights.shape[2:], x.rank - 2
    window = Windowed(
        per_axis(strides, rank, "strides"),
        per_axis(dilations, rank, "dilations"),
        *window_padding(image, kernel, strides, dilations, padding),
    )
    places, taps = window.places(tuple(image), kernel), dims.product(kernel)
    for operand, count in ((offsets, rank), (mask, 1)):
        if operand is not None:
            shape = (batch, offset_groups * taps * count, *places)
            message = "offsets or a mask of shape {} should have shape {}"
            require(same_shape(operand.shape, shape), message, operand.shape, shape)

    images, depth = batch * offset_groups, dims.floordiv(channels, offset_groups)
    moves = split(reshape(widen(offsets), [images, taps, rank, *places]), [1] * rank, 2)
    coordinates = [
        squeeze(move, [2]) + cast(_regular_taps(window, kernel, places, axis), move.dtype)
        for axis, move in enumerate(moves)
    ]
    samples = _sample(reshape(widen(x), [images, depth, *image]), coordinates, "linear", "zeros")
    if mask is not None:
        samples = samples * reshape(widen(mask), [images, taps, *places, 1])
    columns = reshape(recast(move_axis(samples, -1, 1), x.dtype), [batch, channels * taps, *places])
    pointwise = reshape(weights, [weights.shape[0], weights.shape[1] * taps, *[1] * rank])
    return conv(columns, pointwise, bias, groups=groups)


def _regular_taps(
    window: Windowed, kernel: Sequence[Dim], places: Sequence[Dim], axis: int
) -> Value:
    """The coordinate along `axis` of each unmoved tap, to broadcast to `[taps, *places]`."""
    taps = dims.product(kernel)
    within = iota(taps) // dims.product(kernel[axis + 1 :]) % kernel[axis]
    start = positions(places, axis) * window.strides[axis] - window.before[axis]
    return reshape(within * window.dilations[axis], [taps, *[1] * len(places)]) + start
