"""Ops that make a tensor from its shape: ramps, fills and random numbers."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Literal

import numpy as np
from numpy.typing import DTypeLike

from ferrule.frozen import frozen
from ferrule.ir import (
    FLOAT32,
    FLOAT64,
    INT64,
    Array,
    Dim,
    DType,
    Kind,
    Op,
    Operand,
    Shape,
    TensorType,
    Value,
    as_dtype,
    register,
)
from ferrule.ir.op import as_dim
from ferrule.ops.basic.casting import cast
from ferrule.ops.basic.common import apply, as_shape, common_dtype, normalize_axis, require_sizes
from ferrule.ops.basic.elementwise import as_value
from ferrule.ops.basic.movement import broadcast_to, concrete, reshape


@register
@frozen
class Iota(Op):
    """The int64 numbers from 0 up to, but not including, `size`."""

    name = "iota"
    size: Dim

    def infer(self) -> TensorType:
        require_sizes((self.size,))
        return TensorType(INT64, (self.size,))

    def reference(self) -> Array:
        return np.arange(*concrete([self.size]), dtype=INT64)


@register
@frozen
class Random(Op):
    """Independent samples, uniform in `[0, 1)` or standard normal, new in every run.

    They follow the model's `seed` option; without that, this op's own `seed`, if it has one.
    """

    name = "random"
    pure = False
    distribution: Literal["uniform", "normal"]
    shape: Shape
    dtype: DType
    seed: int | None = None

    def infer(self) -> TensorType:
        require_sizes(self.shape)
        result = TensorType(self.dtype, self.shape)
        common_dtype(self, Kind.FLOAT, result)
        return result

    def reference(self) -> Array:
        generator = np.random.default_rng(self.seed)
        draw = generator.random if self.distribution == "uniform" else generator.standard_normal
        return np.asarray(draw(concrete(self.shape), self.dtype))


def iota(size: Dim) -> Value:
    """The int64 vector `0, 1, ... size - 1`."""
    return apply(Iota(as_dim(size)))


def positions(shape: Iterable[Dim], axis: int) -> Value:
    """Each element's int64 index along `axis`, in a shape that broadcasts against `shape`."""
    sizes = as_shape(shape)
    axis = normalize_axis(axis, len(sizes))
    return reshape(iota(sizes[axis]), [size if i == axis else 1 for i, size in enumerate(sizes)])


def full(shape: Iterable[Dim], fill: Operand, dtype: DTypeLike) -> Value:
    """A tensor of one repeated value. It takes no memory until something needs it written out."""
    element = as_dtype(dtype)
    return broadcast_to(reshape(cast(as_value(fill, element), element), []), shape)


def random(
    distribution: Literal["uniform", "normal"],
    shape: Iterable[Dim],
    dtype: DTypeLike,
    seed: int | None = None,
) -> Value:
    """Random floats; see `Random`. A narrow type rounds from float32, so it may reach 1."""
    element = as_dtype(dtype)
    drawn = FLOAT64 if element == FLOAT64 else FLOAT32
    return cast(
        apply(Random(distribution, as_shape(shape), drawn, None if seed is None else seed % 2**63)),
        element,
    )
