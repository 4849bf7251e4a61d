"""Operators that ONNX had on trial until opset 9, and that converters from Core ML still write."""

from __future__ import annotations

from collections.abc import Sequence

from ferrule import ModelError, ops
from ferrule.frontend import ConverterMap
from ferrule.ir import Value

converters = ConverterMap()


@converters.add("ImageScaler")
def image_scaler(x: Value, *, bias: Sequence[float] = (), scale: float = 1.0) -> Value:
    if not bias:
        return x * scale
    offsets = ops.reshape(ops.constant(bias, x.dtype), [x.shape[1], *[1] * (x.rank - 2)])
    return x * scale + offsets


@converters.add("Crop")
def crop(x: Value, *, border: Sequence[int], scale: Sequence[int] = ()) -> Value:
    if x.rank != 4 or len(border) != 4 or len(scale) not in (0, 2):
        raise ModelError("it takes images, four borders, and perhaps a height and a width")
    left, top, right, bottom = border
    height, width = scale or (x.shape[2] - top - bottom, x.shape[3] - left - right)
    return ops.narrow(ops.narrow(x, 2, top, height), 3, left, width)
