"""`interpolate`. Each filter has two overloads, which differ in how they take the scale factors."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ferrule import UnsupportedError, ops
from ferrule.frontend import ConverterMap
from ferrule.ir import FLOAT32, FLOAT64, INT64, Dim, Kind, Value, dims, kind
from ferrule_pytorch.semantics.promotion import converted

converters = ConverterMap()

_Factor = float | Value | None

_EXACT_REPEATS = 16
"""Up to this whole factor, rounding the ratio to float32 changes no index."""
_BYTES, _SUMS = np.dtype("uint8"), np.dtype("int32")
_FRACTIONAL_BITS = 22
"""The most that PyTorch gives the weights by which it blends bytes."""
_SMALL_IMAGE = 128
"""The sum of height and width up to which PyTorch's `nearest` takes a kernel of another rule."""


@dataclass(frozen=True)
class _Axis:
    """An axis that goes from `length` elements to `size`, by `factor` if one is given."""

    index: int
    length: Dim
    size: Dim
    factor: _Factor

    @property
    def keeps_size(self) -> Value:
        return ops.equal(ops.from_dims(self.size), self.length)

    @property
    def scale(self) -> Value:
        if self.factor is not None:
            return converted(self.factor, FLOAT64)
        return converted(self.size, FLOAT64) / self.length

    @property
    def ratio(self) -> Value:
        """The inverse of the scale in float32, whose rounding decides the ties of `nearest`."""
        if self.factor is not None:
            return ops.cast(1 / self.scale, FLOAT32)
        return converted(self.length, FLOAT32) / self.size

    def antialiased_scale(self, *, align_corners: bool) -> Value:
        """With antialiasing, `align_corners` changes the scale but not where the pixels lie."""
        if not align_corners:
            return ops.where(self.keeps_size, 1, self.scale)
        gaps = dims.select(self.size - 1, self.length - 1, 0)
        scale = converted(dims.maximum(self.size - 1, 1), FLOAT64) / gaps
        return ops.where(self.keeps_size, 1, scale)


def _nearest(x: Value, axes: Sequence[_Axis], *, exact: bool = False) -> Value:
    extent = sum(axis.size for axis in axes)
    is_small = ops.from_dims(extent) <= _SMALL_IMAGE if len(axes) == 2 else ops.constant(False)
    repeated = {}
    for axis in reversed(axes):
        count = axis.size // axis.length
        is_whole = count in range(1, _EXACT_REPEATS + 1) and count * axis.length == axis.size
        if is_whole and axis.factor in (None, count):
            repeated[axis.index] = axis.size
        else:
            at = (_exact_coordinates if exact else _coordinates)(axis, is_small)
            x = ops.gather(x, ops.minimum(ops.cast(at, INT64), axis.length - 1), axis.index)
    return ops.resize(x, repeated, ops.Resampling("nearest", "origin", "floor"))


def _coordinates(axis: _Axis, is_small: Value) -> Value:
    """In a small image, an axis that keeps or doubles its size takes no notice of its factor."""
    index = ops.iota(axis.size)
    is_doubled = ops.equal(ops.from_dims(axis.size), 2 * axis.length)
    at = ops.cast(index, FLOAT32) * axis.ratio
    at = ops.where(is_small & is_doubled, ops.cast(index // 2, FLOAT32), at)
    return ops.where(is_small & axis.keeps_size, ops.cast(index, FLOAT32), at)


def _exact_coordinates(axis: _Axis, is_small: Value) -> Value:
    """A small image rounds the product, and any other rounds it after taking off a half."""
    product = (ops.cast(ops.iota(axis.size), FLOAT64) + 0.5) * ops.cast(axis.ratio, FLOAT64)
    return ops.where(is_small, ops.cast(product, FLOAT32), ops.cast(product - 0.5, FLOAT32) + 0.5)


def _blend(x: Value, axes: Sequence[_Axis], align_corners: bool, *, cubic: bool = False) -> Value:
    scales = {
        axis.index: axis.scale if cubic else ops.where(axis.keeps_size, 1, axis.scale)
        for axis in axes
        if axis.factor is not None and not align_corners
    }
    how = ops.Resampling(
        "cubic" if cubic else "linear", "corners" if align_corners else "half_pixel"
    )
    return _filtered(x, axes, how, scales)


def _antialiased(
    x: Value, axes: Sequence[_Axis], align_corners: bool, *, cubic: bool = False
) -> Value:
    scales = {
        axis.index: axis.antialiased_scale(align_corners=align_corners)
        for axis in axes
        if axis.factor is not None or align_corners
    }
    how = ops.Resampling(
        "cubic" if cubic else "linear",
        cubic_slope=-0.5,
        antialias=True,
        exclude_outside=True,
        float32_ratio=x.dtype == FLOAT32,
    )
    return _filtered(x, axes, how, scales)


def _filtered(
    x: Value, axes: Sequence[_Axis], how: ops.Resampling, scales: Mapping[int, Value]
) -> Value:
    if kind(x.dtype) in Kind.FLOAT:
        return ops.resize(x, {axis.index: axis.size for axis in axes}, how, scales=scales)
    if x.dtype != _BYTES or len(axes) != 2 or (how.mode == "cubic" and not how.antialias):
        raise UnsupportedError(
            f"Ferrule does not blend {x.dtype} with this filter as PyTorch does; convert to a float"
        )
    for axis in reversed(axes):
        x = _in_fixed_point(x, axis, how, scales.get(axis.index))
    return x


def _in_fixed_point(x: Value, axis: _Axis, how: ops.Resampling, scale: Value | None) -> Value:
    """Bytes along one axis, by weights with as many fractional bits as an int16 has room for."""
    square = [axis.length, axis.length]
    identity = ops.cast(ops.equal(ops.positions(square, 0), ops.positions(square, 1)), FLOAT64)
    weights = ops.resize(
        identity, {1: axis.size}, how, scales=None if scale is None else {1: scale}
    )
    units = ops.constant([2.0**bits for bits in range(_FRACTIONAL_BITS + 1)], FLOAT64)
    fits = ops.reduce("max", weights, [0, 1]) * units + 0.5 < 2**15
    unit = ops.reduce("max", ops.where(fits, units, 1), [0])
    whole = ops.floor(abs(weights) * unit + 0.5) * ops.sign(weights)
    places, band = _band(ops.cast(ops.transpose(whole, [1, 0]), _SUMS))
    taps = ops.cast(ops.gather(ops.move_axis(x, axis.index, -1), places, -1), _SUMS)
    sums = ops.cast(ops.reduce("sum", taps * band, [-1]), FLOAT64)
    result = ops.cast(ops.clip(ops.floor(sums / unit + 0.5), 0, 255), _BYTES)
    return ops.move_axis(result, -1, axis.index)


def _band(matrix: Value) -> tuple[Value, Value]:
    """For each row, a run of columns that covers all but its zeros, and what is in them."""
    length, columns = matrix.shape[1], ops.positions(matrix.shape, 1)
    is_used = ops.not_equal(matrix, 0)
    first = ops.reduce("min", ops.where(is_used, columns, length), [1])
    last = ops.reduce("max", ops.where(is_used, columns, -1), [1])
    width = ops.to_dim(ops.maximum(ops.reduce("max", last - first + 1, [0]), 0), signed=False)
    places = ops.unsqueeze(ops.minimum(first, length - width), [1]) + ops.iota(width)
    return places, ops.gather_elements(matrix, places, 1)


def _with_size(
    method: Callable[..., Value], x: Value, sizes: Sequence[Dim], *settings: Any
) -> Value:
    """The settings are `align_corners`, if the filter takes it, and a factor for each axis."""
    flags, factors = settings[: -len(sizes)], settings[-len(sizes) :]
    axes = [
        _Axis(index, x.shape[index], size, None if factor == 0 else factor)
        for index, (size, factor) in enumerate(zip(sizes, factors, strict=True), 2)
    ]
    return method(x, axes, *flags)


def _with_size_or_factors(
    method: Callable[..., Value], x: Value, sizes: Sequence[Dim] | None, *settings: Any
) -> Value:
    """The settings are `align_corners`, if the filter takes it, and a list of factors or `None`."""
    *flags, factors = settings
    sizes = sizes or list(map(_scaled, x.shape[2:], factors))
    return _with_size(method, x, sizes, *flags, *(factors or [None] * len(sizes)))


def _scaled(length: Dim, factor: float | Value) -> Dim:
    """The product in float64, rounded down. Where that is exact it stays an expression."""
    if not isinstance(factor, Value):
        if isinstance(length, int):
            return math.floor(length * factor)
        numerator, denominator = float(factor).as_integer_ratio()
        if numerator < 2**16:
            return length * numerator // denominator
    product = converted(length, FLOAT64) * converted(factor, FLOAT64)
    return ops.to_dim(ops.cast(product, INT64), signed=False)


_METHODS: dict[str, Callable[..., Value]] = {
    **{f"upsample_nearest{axes}d": _nearest for axes in (1, 2, 3)},
    **{
        f"_upsample_nearest_exact{axes}d": functools.partial(_nearest, exact=True)
        for axes in (1, 2, 3)
    },
    "upsample_linear1d": _blend,
    "upsample_bilinear2d": _blend,
    "upsample_trilinear3d": _blend,
    "upsample_bicubic2d": functools.partial(_blend, cubic=True),
    "_upsample_bilinear2d_aa": _antialiased,
    "_upsample_bicubic2d_aa": functools.partial(_antialiased, cubic=True),
}

for _name, _method in _METHODS.items():
    converters.add(f"aten::{_name}")(functools.partial(_with_size, _method))
    converters.add(f"aten::{_name}.vec")(functools.partial(_with_size_or_factors, _method))
