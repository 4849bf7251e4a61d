"""Reading a tensor between its elements: what resizing and sampling share."""

from __future__ import annotations

from typing import Literal

from ferrule.errors import ModelError
from ferrule.ir import FLOAT32, FLOAT64, Dim, DType, Kind, Value, finite_range, kind, widened
from ferrule.ops.basic.casting import cast, recast
from ferrule.ops.basic.elementwise import clip, floor, maximum, round_even, where
from ferrule.ops.basic.movement import reshape
from ferrule.ops.tensor.creation import iota

Mode = Literal["nearest", "linear", "cubic"]

RADIUS = {"linear": 1, "cubic": 2}
"""How many elements each filter reaches to either side."""


def filter_weight(mode: Mode, distance: Value, cubic_slope: float) -> Value:
    """The share of an element at `distance` from a point. It is exactly 0 at other whole ones.

    The cubic filter is Keys's, whose slope at a distance of 1 is free to choose.
    """
    d = abs(distance)
    if mode == "linear":
        return maximum(1 - d, 0)
    near = (d - 1) * (((cubic_slope + 2) * d - 1) * d - 1)
    far = cubic_slope * (d - 1) * (d - 2) * (d - 2)
    return where(d >= 2, 0, where(d > 1, far, near))


def neighbours(at: Value, reach: Dim) -> tuple[Value, Value]:
    """The `reach` whole coordinates to either side of each of `at`, along a new first axis.

    They come as floats, and with their distances from it.
    """
    steps = cast(reshape(iota(2 * reach) + (1 - reach), [2 * reach, *[1] * at.rank]), at.dtype)
    base = floor(at)
    return base + steps, at - base - steps


def blending_type(dtype: DType) -> DType:
    """The floating type in which elements of `dtype` are weighted and summed."""
    if kind(dtype) in Kind.FLOAT | Kind.COMPLEX:
        return widened(dtype)
    if kind(dtype) not in Kind.INTEGER:
        raise ModelError("only numbers can be interpolated")
    return FLOAT32 if dtype.itemsize < 4 else FLOAT64


def round_to(x: Value, dtype: DType) -> Value:
    """The nearest value of `dtype`. A filter can overshoot, so an integer saturates."""
    if kind(dtype) in Kind.INTEGER:
        x = clip(round_even(x), *finite_range(dtype))
    return recast(x, dtype)
