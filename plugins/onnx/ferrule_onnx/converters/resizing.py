"""Resize, and Upsample before it."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any

from ferrule import ModelError, ops
from ferrule.frontend import ConverterMap, choose
from ferrule.ir import FLOAT32, INT64, Dim, Value, dims, require

converters = ConverterMap()

_MODES: dict[str, Any] = {"nearest": "nearest", "linear": "linear", "cubic": "cubic"}
_OLD_MODES: dict[str, Any] = {"nearest": "nearest", "linear": "linear", "bilinear": "linear"}
_ALIGNMENTS: dict[str, Any] = {
    "half_pixel": "half_pixel",
    "half_pixel_symmetric": "half_pixel_centered",
    "pytorch_half_pixel": "half_pixel_or_first",
    "tf_half_pixel_for_nn": "half_pixel_unshifted",
    "align_corners": "corners",
    "asymmetric": "origin",
    "tf_crop_and_resize": "corners",
}
_ROUNDINGS: dict[str, Any] = {
    "round_prefer_floor": "half_down",
    "round_prefer_ceil": "half_up",
    "floor": "floor",
    "ceil": "ceil",
}

_SHORT_MANTISSA = 2**8
"""A scale's product with a size of up to 2**16 is exact in float32 if its numerator is no more."""


@converters.add("Resize", since=11)
def resize(
    x: Value,
    roi: Value | None = None,
    scales: Value | None = None,
    sizes: Value | None = None,
    *,
    antialias: int = 0,
    axes: Sequence[int] | None = None,
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> Value:
    how = ops.Resampling(
        choose("mode", mode, _MODES),
        choose("coordinate_transformation_mode", coordinate_transformation_mode, _ALIGNMENTS),
        choose("nearest_mode", nearest_mode, _ROUNDINGS),
        cubic_coeff_a,
        bool(antialias),
        bool(exclude_outside),
    )
    axes = ops.normalize_axes(axes or range(x.rank), x.rank)
    roi, scales, sizes = (None if v is None or v.size == 0 else v for v in (roi, scales, sizes))
    if scales is not None and sizes is None:
        factors = _scalars("scales", scales, axes)
        targets = _scaled_sizes(x, factors)
    elif sizes is not None and scales is None:
        _require_length("sizes", sizes, len(axes))
        wanted = ops.to_dims(ops.reshape(sizes, [len(axes)]), signed=False)
        targets, factors = _fit(x, dict(zip(axes, wanted, strict=True)), keep_aspect_ratio_policy)
    else:
        raise ModelError("it needs either scales or sizes")
    regions = _regions(roi, axes) if coordinate_transformation_mode == "tf_crop_and_resize" else {}
    return ops.resize(x, targets, how, scales=factors, regions=regions, fill=extrapolation_value)


@converters.add("Resize", since=10)
@converters.add("Upsample", since=9)
def resize_10(x: Value, scales: Value, *, mode: str = "nearest") -> Value:
    """The specification is silent on rounding. ONNX Runtime rounds up where an axis shrinks."""
    factors = _scalars("scales", scales, range(x.rank))
    sizes, filter_ = _scaled_sizes(x, factors), choose("mode", mode, _OLD_MODES)
    down, up = (
        ops.Resampling(filter_, "origin", "floor"),
        ops.Resampling(filter_, "origin", "ceil"),
    )
    if filter_ != "nearest" or (scales.constant is not None and (scales.constant >= 1).all()):
        return ops.resize(x, sizes, down, scales=factors)

    def along(source: Value, axis: int, how: ops.Resampling) -> list[Value]:
        return [ops.resize(source, {axis: sizes[axis]}, how, scales=factors)]

    for axis, factor in factors.items():
        branches = (functools.partial(along, x, axis, how) for how in (up, down))
        (x,) = ops.if_else(factor < 1, *branches)
    return x


@converters.add("Upsample", since=7)
def upsample_7(x: Value, *, scales: Sequence[float], mode: str = "nearest") -> Value:
    return resize_10(x, ops.constant(scales, FLOAT32), mode=mode)


@converters.add("Upsample")
def upsample_1(
    x: Value, *, height_scale: float, width_scale: float, mode: str = "nearest"
) -> Value:
    return upsample_7(x, scales=(1, 1, height_scale, width_scale), mode=mode)


def _require_length(name: str, vector: Value, count: int) -> None:
    message = f"{name} of shape {{}} should be {{}} numbers"
    require(dims.equal(vector.size, count), message, vector.shape, count)


def _scalars(name: str, vector: Value, keys: Sequence[int]) -> dict[int, Value]:
    _require_length(name, vector, len(keys))
    parts = ops.split(ops.reshape(vector, [len(keys)]), [1] * len(keys), 0)
    return {key: ops.reshape(part, []) for key, part in zip(keys, parts, strict=True)}


def _regions(roi: Value | None, axes: Sequence[int]) -> dict[int, tuple[Value, Value]]:
    if roi is None:
        raise ModelError("tf_crop_and_resize needs the input roi")
    bounds = _scalars("roi", roi, range(2 * len(axes)))
    return {axis: (bounds[i], bounds[len(axes) + i]) for i, axis in enumerate(axes)}


def _scaled_sizes(x: Value, factors: Mapping[int, Value]) -> dict[int, Dim]:
    """Each size times its factor in float32, rounded down.

    It stays an expression where that product is exact. The others are read in one go, with -1 for
    a factor that is not positive. As in ONNX's own shape inference, `roi` plays no part.
    """
    sizes: dict[int, Dim] = {}
    products = {}
    for axis, factor in factors.items():
        known = 0.0 if factor.constant is None else float(factor.constant)
        if 0 < known <= _SHORT_MANTISSA and known.as_integer_ratio()[0] <= _SHORT_MANTISSA:
            numerator, denominator = known.as_integer_ratio()
            sizes[axis] = x.shape[axis] * numerator // denominator
        else:
            products[axis] = ops.where(factor > 0, ops.cast(factor * x.shape[axis], INT64), -1)
    if products:
        read = ops.to_dims(ops.stack(list(products.values()), 0))
        for axis, size in zip(products, read, strict=True):
            require(dims.less_equal(0, size), f"the scale of axis {axis} must be positive")
            sizes[axis] = dims.clamp(size, 0, dims.MAX_SIZE)
    return sizes


def _fit(
    x: Value, wanted: Mapping[int, Dim], policy: str
) -> tuple[dict[int, Dim], dict[int, Value]]:
    """The sizes that `keep_aspect_ratio_policy` makes of those `wanted`, and any common scale."""
    signs = {"stretch": 0, "not_larger": -1, "not_smaller": 1}
    if not (sign := choose("keep_aspect_ratio_policy", policy, signs)):
        return dict(wanted), {}
    (size, length), *others = ((wanted[axis], dims.maximum(x.shape[axis], 1)) for axis in wanted)
    for other_size, other_length in others:
        decides = sign * (other_size * length - size * other_length)
        size, length = (
            dims.select(decides, other_size, size),
            dims.select(decides, other_length, length),
        )
    scale = ops.as_value(size, FLOAT32) / length
    sizes = {axis: (2 * x.shape[axis] * size + length) // (2 * length) for axis in wanted}
    return sizes, dict.fromkeys(wanted, scale)
