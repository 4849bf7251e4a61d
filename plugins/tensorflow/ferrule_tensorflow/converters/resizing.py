"""Resizing and cropping batches of images, whose channels are last.

TensorFlow computes coordinates in float32. Where that rounding picks a pixel or an entry of a
table, the same operations are made here in the same order.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass

from ferrule import ModelError, ops
from ferrule.frontend import ConverterMap, choose
from ferrule.ir import FLOAT32, INT64, Dim, Value, dims, require
from ferrule_tensorflow.operands import (
    checked_indices,
    require_all,
    require_rank,
    require_shape,
    shaped,
    size_in,
    sizes_in,
)

converters = ConverterMap()

_CUBIC_TABLE = 1024
"""The bicubic filter is read from a table with this many entries per pixel."""

_MIN_TOTAL = 1000 * 2.0**-126
"""Weights that add up to less than this are all taken as zero."""


@dataclass(frozen=True)
class _Axis:
    """An axis that goes from `length` pixels to `size`."""

    index: int
    length: Dim
    size: Dim

    @property
    def places(self) -> Value:
        """The index of each pixel of the result, as a column of floats."""
        return ops.cast(ops.positions((self.size, 1), 0), FLOAT32)

    def step(self, align_corners: bool) -> Value:
        """How many pixels of the source lie between two of the result."""
        less = dims.less(1, dims.minimum(self.length, self.size)) if align_corners else 0
        return ops.as_value(self.length - less, FLOAT32) / (self.size - less)

    def contains(self, whole: Value) -> Value:
        return (whole >= 0) & (whole < self.length)

    def take(self, x: Value, whole: Value) -> Value:
        """The pixels at whole coordinates, which stop at the edges."""
        return ops.gather(x, ops.clip(ops.cast(whole, INT64), 0, self.length - 1), self.index)

    def blend(self, x: Value, whole: Value, weights: Value) -> Value:
        """Sum the pixels at the coordinates `[size, taps]`. One without weight takes no part."""
        weights = ops.unsqueeze(weights, range(2, x.rank + 1 - self.index))
        terms = ops.where(ops.equal(weights, 0), 0, self.take(x, whole) * weights)
        return ops.reduce("sum", terms, [self.index + 1])


def _axes(x: Value, size: Value) -> list[_Axis]:
    """The width and then the height, since whole rows are the cheaper to gather."""
    require_rank(x, 4)
    sizes = sizes_in(shaped(size, [2], "size"))
    positive = dims.all_of(*(dims.less(0, side) for side in x.shape[1:3] + sizes))
    require(positive, "cannot resize images of {} to {}", x.shape[1:3], sizes)
    return [_Axis(index, x.shape[index], sizes[index - 1]) for index in (2, 1)]


def _require_one_alignment(align_corners: bool, half_pixel_centers: bool) -> None:
    if align_corners and half_pixel_centers:
        raise ModelError("align_corners and half_pixel_centers exclude each other")


def _taps(first: Value, count: Dim) -> Value:
    return first + ops.cast(ops.iota(count), FLOAT32)


def _normalized(weights: Value) -> Value:
    total = ops.reduce("sum", weights, [1], keepdims=True)
    return ops.where(abs(total) >= _MIN_TOTAL, weights / total, 0)


@converters.add("ResizeNearestNeighbor")
def resize_nearest(
    x: Value, size: Value, *, align_corners: bool, half_pixel_centers: bool
) -> Value:
    _require_one_alignment(align_corners, half_pixel_centers)
    for axis in _axes(x, size):
        at = (axis.places + 0.5 * half_pixel_centers) * axis.step(align_corners)
        x = axis.take(x, ops.squeeze(_round_half_up(at) if align_corners else ops.floor(at), [1]))
    return x


def _round_half_up(at: Value) -> Value:
    whole = ops.floor(at)
    return ops.where(at - whole >= 0.5, whole + 1, whole)


def _coordinates(axis: _Axis, align_corners: bool, half_pixel_centers: bool) -> Value:
    _require_one_alignment(align_corners, half_pixel_centers)
    step = axis.step(align_corners)
    return (axis.places + 0.5) * step - 0.5 if half_pixel_centers else axis.places * step


def _between(low: Value, high: Value, share: Value) -> Value:
    return low + (high - low) * share


@converters.add("ResizeBilinear")
def resize_bilinear(
    x: Value, size: Value, *, align_corners: bool, half_pixel_centers: bool
) -> Value:
    axes, x = _axes(x, size), ops.cast(x, FLOAT32)
    if all(axis.size == axis.length for axis in axes):
        return x
    for axis in axes:
        at = ops.squeeze(_coordinates(axis, align_corners, half_pixel_centers), [1])
        share = ops.unsqueeze(at - ops.floor(at), range(1, 4 - axis.index))
        x = _between(axis.take(x, ops.floor(at)), axis.take(x, ops.ceil(at)), share)
    return x


def _cubic(slope: float, distance: Value) -> Value:
    """Keys's filter."""
    near = ((slope + 2) * distance - (slope + 3)) * distance * distance + 1
    far = ((slope * distance - 5 * slope) * distance + 8 * slope) * distance - 4 * slope
    return ops.where(distance >= 2, 0, ops.where(distance >= 1, far, near))


@converters.add("ResizeBicubic")
def resize_bicubic(
    x: Value, size: Value, *, align_corners: bool, half_pixel_centers: bool
) -> Value:
    """With half-pixel centres the filter is another, and leaves out what lies beyond an edge."""
    axes, x = _axes(x, size), ops.cast(x, FLOAT32)
    for axis in axes:
        at = _coordinates(axis, align_corners, half_pixel_centers)
        share = ops.round_even((at - ops.floor(at)) * _CUBIC_TABLE) / _CUBIC_TABLE
        whole = _taps(ops.floor(at) - 1, 4)
        weights = _cubic(-0.5 if half_pixel_centers else -0.75, abs(_taps(-1 - share, 4)))
        if half_pixel_centers:
            weights = _normalized(ops.where(axis.contains(whole), weights, 0))
        x = axis.blend(x, whole, weights)
    return x


@converters.add("ResizeArea")
def resize_area(x: Value, size: Value, *, align_corners: bool) -> Value:
    axes, x = _axes(x, size), ops.cast(x, FLOAT32)
    for axis in axes:
        step = axis.step(align_corners)
        start, end = axis.places * step, (axis.places + 1) * step
        widest = dims.ceildiv(axis.length, dims.maximum(axis.size - align_corners, 1)) + 1
        whole = _taps(ops.floor(start), widest)
        covered = ops.relu(ops.minimum(whole + 1, end) - ops.maximum(whole, start))
        x = axis.blend(x, whole, covered / step)
    return x


def _lanczos(radius: int, distance: Value) -> Value:
    angle = math.pi * distance
    waves = radius * ops.sin(angle) * ops.sin(angle / radius) / (angle * angle)
    return ops.where(distance > radius, 0, ops.where(distance <= 1e-3, 1, waves))


def _gaussian(distance: Value) -> Value:
    return ops.where(distance >= 1.5, 0, ops.exp(-2 * distance * distance))


def _box(distance: Value) -> Value:
    return (ops.sign(0.5 - distance) + 1) / 2


def _mitchell(distance: Value) -> Value:
    near = (7 / 6 * distance - 2) * distance * distance + 8 / 9
    far = ((-7 / 18 * distance + 2) * distance - 10 / 3) * distance + 16 / 9
    return ops.where(distance >= 2, 0, ops.where(distance >= 1, far, near))


_FILTERS: dict[str, tuple[float, Callable[[Value], Value]]] = {
    **{f"lanczos{radius}": (radius, functools.partial(_lanczos, radius)) for radius in (1, 3, 5)},
    "gaussian": (1.5, _gaussian),
    "box": (1, _box),
    "triangle": (1, lambda distance: ops.relu(1 - distance)),
    "keyscubic": (2, functools.partial(_cubic, -0.5)),
    "mitchellcubic": (2, _mitchell),
}
"""The radius of each filter, and its weight at a distance."""


@converters.add("ScaleAndTranslate")
def scale_and_translate(
    x: Value, size: Value, scale: Value, translation: Value, *, kernel_type: str, antialias: bool
) -> Value:
    """With `antialias` the filter widens by as much as the image shrinks."""
    radius, weight_at = choose("kernel_type", kernel_type.lower(), _FILTERS)
    axes, x = _axes(x, size), ops.cast(x, FLOAT32)
    require_all(scale > 0, "a scale is not positive")
    for axis in axes:
        factor, shift = (ops.gather(v, ops.from_dims(axis.index - 1)) for v in (scale, translation))
        step = 1 / factor
        stretch = ops.maximum(step, 1) if antialias else ops.constant(1, FLOAT32)
        at = (axis.places + 0.5) * step - step * shift
        reach = size_in(ops.cast(ops.minimum(ops.ceil(radius * stretch), axis.length), INT64))
        first = ops.clip(ops.ceil(at - radius * stretch - 0.5), 0, axis.length - 1)
        whole = _taps(first, dims.minimum(2 * reach + 1, axis.length))
        counted = axis.contains(whole) & (at >= 0) & (at <= axis.length)
        weights = weight_at(abs((whole + 0.5 - at) * (1 / stretch)))
        x = axis.blend(x, whole, _normalized(ops.where(counted, weights, 0)))
    return x


def _crop_coordinates(boxes: Value, axis: _Axis) -> Value:
    """Where the pixels of each crop lie along one axis, as `[boxes, size]`."""
    start, end = (ops.narrow(boxes, 1, axis.index + corner, 1) for corner in (-1, 1))
    last = axis.length - 1
    step = (end - start) * last / dims.maximum(axis.size - 1, 1)
    spaced = start * last + ops.squeeze(axis.places, [1]) * step
    return ops.where(ops.from_dims(axis.size) > 1, spaced, 0.5 * (start + end) * last)


@converters.add("CropAndResize")
def crop_and_resize(
    x: Value, boxes: Value, images: Value, size: Value, *, method: str, extrapolation_value: float
) -> Value:
    """A box is its top, left, bottom and right, from 0 at the first pixel to 1 at the last."""
    across, down = _axes(x, size)
    require_shape(boxes, (*images.shape, 4), "boxes")
    batch, height, width, channels = x.shape
    table = ops.reshape(x, [batch * height * width, channels])
    image = ops.unsqueeze(checked_indices(images, batch), [1, 2])
    rows = ops.unsqueeze(_crop_coordinates(boxes, down), [2])
    columns = ops.unsqueeze(_crop_coordinates(boxes, across), [1])

    def pixels(row: Value, column: Value) -> Value:
        row = ops.clip(ops.cast(row, INT64), 0, height - 1)
        column = ops.clip(ops.cast(column, INT64), 0, width - 1)
        return ops.cast(ops.gather(table, (image * height + row) * width + column), FLOAT32)

    def mixed(at: Value, read: Callable[[Value], Value]) -> Value:
        share = ops.unsqueeze(at - ops.floor(at), [-1])
        return _between(read(ops.floor(at)), read(ops.ceil(at)), share)

    if choose("method", method, {"bilinear": True, "nearest": False}):
        result = mixed(rows, lambda row: mixed(columns, functools.partial(pixels, row)))
    else:
        result = pixels(_round_half_up(rows), _round_half_up(columns))
    inside = (rows >= 0) & (rows <= height - 1) & (columns >= 0) & (columns <= width - 1)
    return ops.where(ops.unsqueeze(inside, [-1]), result, extrapolation_value)
