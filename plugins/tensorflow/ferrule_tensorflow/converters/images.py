"""Warping images, and changing their colours."""

from __future__ import annotations

from collections.abc import Callable

from ferrule import ops
from ferrule.frontend import ConverterMap, choose
from ferrule.ir import FLOAT32, INT64, Dim, Value, dims
from ferrule_tensorflow.operands import require_rank, scalar, shaped, sizes_in

converters = ConverterMap()


def _clamped(at: Value, size: Dim) -> Value:
    return ops.clip(at, 0, size - 1)


def _reflected(at: Value, size: Dim) -> Value:
    turn = at % (2 * size)
    return _clamped(ops.where(turn >= size, 2 * size - 1 - turn, turn), size)


def _wrapped(at: Value, size: Dim) -> Value:
    """TensorFlow counts the laps in `size - 1` pixels, but takes off `size` for each."""
    laps = ops.trunc(at / dims.maximum(size - 1, 1))
    laps = ops.where(at < 0, laps - 1, ops.where(at > size - 1, laps, 0))
    return _clamped(at - laps * size, size)


_FILL_MODES: dict[str, Callable[[Value, Dim], Value]] = {
    "CONSTANT": lambda at, _size: at,
    "NEAREST": _clamped,
    "REFLECT": _reflected,
    "WRAP": _wrapped,
}


def _nearest(at: Value) -> list[tuple[Value, Value | int]]:
    return [(ops.sign(at) * ops.floor(abs(at) + 0.5), 1)]


def _either_side(at: Value) -> list[tuple[Value, Value | int]]:
    below = ops.floor(at)
    return [(below, below + 1 - at), (below + 1, at - below)]


@converters.add("ImageProjectiveTransformV2", "ImageProjectiveTransformV3")
def warp(
    x: Value,
    transforms: Value,
    size: Value,
    fill: Value | None = None,
    *,
    interpolation: str,
    fill_mode: str,
) -> Value:
    """A transform is the first 8 entries of the matrix that takes a pixel back to the source."""
    require_rank(x, 4)
    batch, height, width, channels = x.shape
    taps = choose("interpolation", interpolation, {"NEAREST": _nearest, "BILINEAR": _either_side})
    mapped = choose("fill_mode", fill_mode, _FILL_MODES)
    entries = ops.split(ops.unsqueeze(ops.broadcast_to(transforms, [batch, 8]), [1, 2]), [1] * 8, 3)
    grid = (*sizes_in(shaped(size, [2], "size")), 1)
    down, across = (ops.cast(ops.positions(grid, axis), FLOAT32) for axis in (0, 1))
    depth = entries[6] * across + entries[7] * down + 1
    columns = (entries[0] * across + entries[1] * down + entries[2]) / depth
    rows = (entries[3] * across + entries[4] * down + entries[5]) / depth
    table = ops.reshape(x, [batch * height * width, channels])
    outside = ops.zeros([], x.dtype) if fill is None else ops.cast(scalar(fill), x.dtype)

    def pixels(row: Value, column: Value) -> Value:
        inside = (row >= 0) & (row < height) & (column >= 0) & (column < width)
        row, column = (ops.cast(ops.where(inside, at, 0), INT64) for at in (row, column))
        offsets = (ops.positions(row.shape, 0) * height + row) * width + column
        found = ops.where(inside, ops.gather(table, ops.squeeze(offsets, [3])), outside)
        return found if taps is _nearest else ops.cast(found, FLOAT32)

    first, *others = (
        pixels(row, column) * (row_weight * column_weight)
        for row, row_weight in taps(mapped(rows, height))
        for column, column_weight in taps(mapped(columns, width))
    )
    return ops.where(ops.equal(depth, 0), outside, ops.cast(sum(others, first), x.dtype))


def _channels(x: Value) -> list[Value]:
    return ops.split(x, [1, 1, 1], -1)


@converters.add("RGBToHSV")
def to_hsv(x: Value) -> Value:
    red, green, blue = _channels(x)
    value = ops.reduce("max", x, [-1], keepdims=True)
    spread = value - ops.reduce("min", x, [-1], keepdims=True)
    sixths = ops.where(
        ops.equal(green, value), (blue - red) / spread + 2, (red - green) / spread + 4
    )
    sixths = ops.where(ops.equal(red, value), (green - blue) / spread, sixths)
    hue = ops.where(spread > 0, sixths / 6, 0)
    saturation = ops.where(value > 0, spread / value, 0)
    return ops.concat([ops.where(hue < 0, hue + 1, hue), saturation, value], -1)


@converters.add("HSVToRGB")
def from_hsv(x: Value) -> Value:
    hue, saturation, value = _channels(x)
    pure = ops.concat([abs(6 * hue - 3) - 1, 2 - abs(6 * hue - 2), 2 - abs(6 * hue - 4)], -1)
    return (1 - saturation + saturation * ops.clip(pure, 0, 1)) * value


@converters.add("AdjustContrastv2")
def adjust_contrast(x: Value, factor: Value) -> Value:
    mean = ops.mean(x, [-3, -2], keepdims=True)
    return (x - mean) * ops.cast(scalar(factor), x.dtype) + mean


@converters.add("AdjustHue")
def adjust_hue(x: Value, turn: Value) -> Value:
    hue, saturation, value = _channels(to_hsv(_above_zero(x)))
    hue = (hue + ops.cast(scalar(turn), x.dtype)) % 1
    return from_hsv(ops.concat([hue, saturation, value], -1)) + (x - _above_zero(x))


def _above_zero(x: Value) -> Value:
    """Pixels with the same hue, whose least channel is 0. HSV cannot hold a negative one."""
    return x - ops.reduce("min", x, [-1], keepdims=True)


@converters.add("AdjustSaturation")
def adjust_saturation(x: Value, factor: Value) -> Value:
    hue, saturation, value = _channels(to_hsv(x))
    saturation = ops.clip(saturation * ops.cast(scalar(factor), x.dtype), 0, 1)
    return from_hsv(ops.concat([hue, saturation, value], -1))
