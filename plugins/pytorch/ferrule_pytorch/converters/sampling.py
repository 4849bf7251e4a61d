"""Sampling images on grids."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from ferrule import UnsupportedError, ops
from ferrule.frontend import ConverterMap
from ferrule.ir import Dim, Value

converters = ConverterMap()

_MODES: dict[int, Literal["linear", "nearest", "cubic"]] = {0: "linear", 1: "nearest", 2: "cubic"}
_PADDINGS: dict[int, Literal["zeros", "border", "reflection"]] = {
    0: "zeros",
    1: "border",
    2: "reflection",
}


@converters.add("aten::grid_sampler", "aten::grid_sampler_2d", "aten::grid_sampler_3d")
def grid_sample(
    x: Value, grid: Value, interpolation_mode: int, padding_mode: int, align_corners: bool
) -> Value:
    if interpolation_mode not in _MODES or padding_mode not in _PADDINGS:
        raise UnsupportedError(f"mode {interpolation_mode} or padding {padding_mode} is unknown")
    mode, padding = _MODES[interpolation_mode], _PADDINGS[padding_mode]
    if (mode, padding) == ("nearest", "reflection"):
        # PyTorch reflects a point before it rounds it, which matters on a tie.
        grid, padding = ops.widen(grid), "border"
        grid = ops.where(abs(grid) > 1, 1 - abs((grid + 1) % 4 - 2), grid)
    return ops.grid_sample(x, grid, mode=mode, padding=padding, align_corners=align_corners)


@converters.add("aten::affine_grid_generator")
def affine_grid(theta: Value, shape: Sequence[Dim], align_corners: bool) -> Value:
    image = shape[2:]
    if align_corners:  # a single pixel still lies at 0, so its column of `theta` has no effect
        theta = ops.where(ops.from_dims([*reversed(image), 2]) > 1, theta, 0)
    return ops.affine_grid(theta, image, align_corners=align_corners)
