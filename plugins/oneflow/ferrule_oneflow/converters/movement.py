"""Changes of shape and order."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Literal

from ferrule import ops
from ferrule.frontend import ConverterMap
from ferrule.ir import Dim, Value, dims
from ferrule_oneflow.formulas import POSITIONS, WRITE
from ferrule_oneflow.scalars import scalar_for

converters = ConverterMap()


@converters.add("reshape")
def reshape(x: Value, *, shape: Sequence[Dim]) -> Value:
    known = dims.product(size for size in shape if size != -1)
    return ops.reshape(x, [dims.floordiv(x.size, known) if size == -1 else size for size in shape])


@converters.add("expand_dims")
def expand_dims(x: Value, *, axis: int) -> Value:
    return ops.unsqueeze(x, [axis])


@converters.add("squeeze")
def squeeze(x: Value, *, axes: Sequence[int]) -> Value:
    return ops.squeeze(x, axes)


@converters.add("transpose")
def transpose(x: Value, *, perm: Sequence[int]) -> Value:
    return ops.transpose(x, perm)


@converters.add("expand")
def expand(x: Value, *, expand_shape: Sequence[Dim]) -> Value:
    return ops.broadcast_to(x, expand_shape)


@converters.add("concat", ignores=["max_dim_size"])
def concat(*parts: Value, axis: int) -> Value:
    return ops.concat(parts, axis)


@converters.add("stack", ignores=["max_dim_size"])
def stack(*parts: Value, axis: int) -> Value:
    return ops.stack(parts, axis)


@converters.add("narrow")
def narrow(x: Value, *, dim: int, start: Dim, length: Dim) -> Value:
    return ops.narrow(x, dim, start, length)


@converters.add("slice")
def slice_(x: Value, *, start: Sequence[Dim], stop: Sequence[Dim], step: Sequence[Dim]) -> Value:
    """OneFlow has counted the bounds from the front, so one below 0 is before the first element."""
    for axis, first, last, stride in zip(range(x.rank), start, stop, step, strict=True):
        x = ops.slice_axis(x, axis, dims.maximum(first, 0), dims.maximum(last, 0), stride)
    return x


@converters.add("slice_update")
def slice_update(
    x: Value, value: Value, *, start: Sequence[Dim], stop: Sequence[Dim], step: Sequence[Dim]
) -> Value:
    return write(x, slice_(positions(x), start=start, stop=stop, step=step), value)


@converters.add(POSITIONS)
def positions(x: Value) -> Value:
    """The row-major offset of each element."""
    return ops.reshape(ops.iota(x.size), x.shape)


@converters.add(WRITE)
def write(x: Value, offsets: Value, value: Value) -> Value:
    updates = ops.broadcast_to(value, offsets.shape)
    flat = ops.scatter_nd(ops.flatten(x), ops.unsqueeze(offsets, [-1]), updates)
    return ops.reshape(flat, x.shape)


@converters.add("flip")
def flip(x: Value, *, dims: Sequence[int]) -> Value:
    return ops.flip(x, dims)


@converters.add("roll")
def roll(x: Value, *, shifts: Sequence[Dim], dims: Sequence[int]) -> Value:
    if tuple(dims) == (-1,):  # this stands for the flattened tensor
        return ops.reshape(ops.roll(ops.flatten(x), shifts[0], 0), x.shape)
    for axis, shift in zip(dims, shifts, strict=True):
        x = ops.roll(x, shift, axis)
    return x


@converters.add("pad", ignores=["padding"])
def pad(
    x: Value,
    *,
    padding_before: Sequence[Dim],
    padding_after: Sequence[Dim],
    floating_constant_value: float,
    integral_constant_value: Dim,
) -> Value:
    fill = scalar_for(x.dtype, floating_constant_value, integral_constant_value)
    return ops.pad(x, padding_before, padding_after, fill=fill)


def pad_from_inside(mode: Literal["reflect", "edge"], x: Value, *, padding: Sequence[Dim]) -> Value:
    """`padding` has a pair for each of the last axes, from the last one back."""
    widths = [*padding, *[0] * (2 * x.rank - len(padding))]
    return ops.pad(x, widths[-2::-2], widths[::-2], mode)


converters.add("reflection_pad1d", "reflection_pad2d")(
    functools.partial(pad_from_inside, "reflect")
)
converters.add("replication_pad1d", "replication_pad2d")(functools.partial(pad_from_inside, "edge"))
