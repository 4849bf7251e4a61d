"""`interpolate`. An operator has a scale for each axis, and an `output_size` that outranks them."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping, Sequence
from typing import Literal

from ferrule import ops
from ferrule.frontend import ConverterMap
from ferrule.ir import FLOAT32, FLOAT64, INT64, Dim, Value, dims
from ferrule_oneflow.converters.windows import require_channels_first
from ferrule_oneflow.scalars import scalar

converters = ConverterMap()

_LARGEST_EXACT_NUMERATOR = 2**16


def upsample(
    mode: Literal["nearest", "linear", "cubic"],
    x: Value,
    *,
    output_size: Sequence[Dim],
    data_format: str,
    align_corners: bool = False,
    scale_factor: float | None = None,
    depth_scale: float | None = None,
    height_scale: float | None = None,
    width_scale: float | None = None,
) -> Value:
    require_channels_first(data_format)
    given = (scale_factor, depth_scale, height_scale, width_scale)
    factors = {} if output_size else dict(enumerate((f for f in given if f is not None), 2))
    new_sizes = output_size or [_scaled(x.shape[axis], factors[axis]) for axis in factors]
    sizes = dict(zip(range(2, x.rank), new_sizes, strict=True))
    # A line or an image that keeps its size is copied, whatever the scales. A volume is not.
    is_copied = ops.from_dims(
        dims.all_of(int(x.rank < 5), *map(dims.equal, x.shape[2:], new_sizes))
    )
    scales = {axis: scalar(factor, FLOAT64) for axis, factor in factors.items()}
    if not all(factor.is_integer() for factor in factors.values()):
        scales = {axis: ops.where(is_copied > 0, 1, scale) for axis, scale in scales.items()}
    if mode == "nearest":
        return _nearest(x, sizes, scales)
    how = ops.Resampling(mode, "corners" if align_corners else "half_pixel")
    return ops.resize(x, sizes, how, scales={} if align_corners else scales)


def _scaled(length: Dim, factor: float) -> Dim:
    """The product in float64, rounded down. Where that is exact it stays an expression."""
    if isinstance(length, int):
        return math.floor(length * factor)
    numerator, denominator = factor.as_integer_ratio()
    if numerator < _LARGEST_EXACT_NUMERATOR:
        return length * numerator // denominator
    return ops.to_dim(ops.cast(scalar(length, FLOAT64) * factor, INT64), signed=False)


def _nearest(x: Value, sizes: Mapping[int, Dim], scales: Mapping[int, Value]) -> Value:
    """A coordinate is computed in float64 and rounded to float32, which settles its ties."""
    repeated = {}
    for axis, size in reversed(list(sizes.items())):
        length = x.shape[axis]
        count = size // length
        scale = scales.get(axis)
        is_whole = isinstance(count, int) and count * length == size
        if is_whole and (scale is None or scale.constant == count):
            repeated[axis] = size
            continue
        step = 1 / (scalar(size, FLOAT64) / length if scale is None else scale)
        at = ops.cast(ops.cast(ops.iota(size), FLOAT64) * step, FLOAT32)
        x = ops.gather(x, ops.minimum(ops.cast(at, INT64), length - 1), axis)
    return ops.resize(x, repeated, ops.Resampling("nearest", "origin", "floor"))


converters.add("upsample_nearest_1d", "upsample_nearest_2d", "upsample_nearest_3d")(
    functools.partial(upsample, "nearest")
)
converters.add("upsample_linear_1d", "upsample_bilinear_2d", "upsample_trilinear_3d")(
    functools.partial(upsample, "linear")
)
converters.add("upsample_bicubic_2d")(functools.partial(upsample, "cubic"))
