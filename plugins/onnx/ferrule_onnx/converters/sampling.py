"""Sampling images along a grid."""

from __future__ import annotations

from typing import Any

from ferrule import ModelError, ops
from ferrule.frontend import ConverterMap, choose
from ferrule.ir import Value, dims, require

converters = ConverterMap()

_MODES: dict[str, Any] = {
    "nearest": "nearest",
    "linear": "linear",
    "cubic": "cubic",
    "bilinear": "linear",  # these two are the names before opset 20
    "bicubic": "cubic",
}
_PADDINGS: dict[str, Any] = {name: name for name in ("zeros", "border", "reflection")}


@converters.add("GridSample", since=16)
def grid_sample(
    x: Value,
    grid: Value,
    *,
    align_corners: int = 0,
    mode: str = "linear",
    padding_mode: str = "zeros",
) -> Value:
    return ops.grid_sample(
        x,
        grid,
        mode=choose("mode", mode, _MODES),
        padding=choose("padding_mode", padding_mode, _PADDINGS),
        align_corners=bool(align_corners),
    )


@converters.add("AffineGrid", since=20)
def affine_grid(theta: Value, size: Value, *, align_corners: int = 0) -> Value:
    shape = ops.to_dims(size, signed=False)
    if len(shape) < 3 or theta.rank != 3:
        raise ModelError(f"{theta.type} cannot map images of shape {shape}")
    message = "matrices of shape {} do not fit images of shape {}"
    require(dims.equal(theta.shape[0], shape[0]), message, theta.shape, shape)
    return ops.affine_grid(theta, shape[2:], align_corners=bool(align_corners))
