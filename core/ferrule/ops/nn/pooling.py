"""Pooling over any number of axes."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Literal

import numpy as np

from ferrule.frozen import frozen
from ferrule.ir import Array, Dim, Kind, TensorType, Value, dims, register
from ferrule.ops.basic.casting import cast, precise, recast, rounded
from ferrule.ops.basic.common import apply, common_dtype
from ferrule.ops.basic.elementwise import clip, widen
from ferrule.ops.nn.convolution import patches
from ferrule.ops.nn.window import Padding, Windowed, per_axis, window_padding
from ferrule.ops.tensor.creation import positions
from ferrule.ops.tensor.reduction import identity_of, reduce


@register
@frozen
class Pool(Windowed):
    """The sum or maximum of each window of `[N, C, ...]`. Padding takes no part; NaN spreads."""

    name = "pool"
    reduction: Literal["sum", "max"]
    kernel: tuple[int, ...]

    def infer(self, x: TensorType) -> TensorType:
        dtype = common_dtype(self, Kind.REAL, x)
        return TensorType(dtype, (*x.shape[:2], *self.places(x.shape[2:], self.kernel)))

    def reference(self, x: Array) -> Array:
        padded = self.padded(precise(x), identity_of(self.reduction, x.dtype))
        windows = [
            padded[seen]
            for _, seen in self.taps(self.kernel, self.concrete_places(padded, self.kernel))
        ]
        return rounded((np.maximum if self.reduction == "max" else np.add).reduce(windows), x.dtype)

    def workspace(self, x: TensorType) -> Dim:
        return self.reach(x, self.kernel)

    def decompose(self, x: Value) -> Value:
        fill = identity_of(self.reduction, x.dtype)
        windows = patches(
            x, self.kernel, self.strides, self.dilations, (self.before, self.after), fill
        )
        return reduce(self.reduction, windows, [2])


def pool(
    reduction: Literal["sum", "max"],
    x: Value,
    kernel: Sequence[int],
    *,
    strides: Sequence[int] | None = None,
    dilations: Sequence[int] | None = None,
    padding: Padding = "valid",
    ceil_mode: bool = False,
) -> Value:
    """The sum or maximum of each window. `window_padding` explains `ceil_mode`."""
    widths = window_padding(x.shape[2:], kernel, strides, dilations, padding, ceil_mode=ceil_mode)
    steps = per_axis(strides, len(kernel), "strides"), per_axis(dilations, len(kernel), "dilations")
    return apply(Pool(*steps, *widths, reduction, tuple(map(operator.index, kernel))), x)


def average_pool(
    x: Value,
    kernel: Sequence[int],
    *,
    strides: Sequence[int] | None = None,
    dilations: Sequence[int] | None = None,
    padding: Padding = "valid",
    ceil_mode: bool = False,
    count_padding: bool = False,
) -> Value:
    """The mean of each window. What `ceil_mode` adds never counts; padding does if asked."""
    sums = pool(
        "sum",
        widen(x),
        kernel,
        strides=strides,
        dilations=dilations,
        padding=padding,
        ceil_mode=ceil_mode,
    )
    before, after = window_padding(x.shape[2:], kernel, strides, dilations, padding)
    strides, dilations = (
        per_axis(strides, len(kernel), "strides"),
        per_axis(dilations, len(kernel), "dilations"),
    )
    count: Value | int = 1
    for i, (width, stride, dilation) in enumerate(zip(kernel, strides, dilations, strict=True)):
        # In the padded axis, the taps in [low, high) count.
        size = x.shape[2 + i]
        low, high = (
            (0, before[i] + size + after[i]) if count_padding else (before[i], before[i] + size)
        )
        last_tap = (sums.shape[2 + i] - 1) * stride + (width - 1) * dilation
        if low == 0 and dims.less(last_tap, high) == 1:
            count = count * width
            continue
        start = positions(sums.shape, 2 + i) * stride
        taps_below = [
            clip((edge - start + dilation - 1) // dilation, 0, width) for edge in (low, high)
        ]
        count = count * (taps_below[1] - taps_below[0])
    return recast(sums / (count if isinstance(count, int) else cast(count, sums.dtype)), x.dtype)
