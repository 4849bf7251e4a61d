"""Operators that join, repeat, reorder or pad tensors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from ferrule import UnsupportedError, ops
from ferrule.frontend import Context, ConverterMap
from ferrule.ir import Dim, Operand, Value, dims, require
from ferrule_pytorch.semantics.promotion import converted, result_type

converters = ConverterMap()

_MODES: dict[str, Literal["constant", "edge", "reflect", "wrap"]] = {
    "constant": "constant",
    "replicate": "edge",
    "reflect": "reflect",
    "circular": "wrap",
}


@converters.add("aten::cat", "prims::cat")
def cat(parts: Sequence[Value], dim: int, *, context: Context) -> Value:
    """An empty vector may stand among tensors of any rank."""
    rank = max(part.rank for part in parts)
    kept = [part for part in parts if part.shape != (0,)]
    for part in kept:
        if part.rank < rank:
            require(dims.equal(part.size, 0), f"cannot join {{}} to a rank of {rank}", part.shape)
    joined = [ops.cast(part, result_type(context)) for part in kept if part.rank == rank]
    return ops.concat(joined, dim) if joined else ops.full([0], 0, result_type(context))


@converters.add("aten::stack")
def stack(parts: Sequence[Value], dim: int, *, context: Context) -> Value:
    return ops.stack([ops.cast(part, result_type(context)) for part in parts], dim)


@converters.add("aten::repeat")
def repeat(x: Value, repeats: Sequence[Dim]) -> Value:
    return ops.tile(ops.unsqueeze(x, range(len(repeats) - x.rank)), repeats)


@converters.add("aten::flip", "prims::rev")
def flip(x: Value, axes: Sequence[int]) -> Value:
    return ops.flip(x, axes) if x.rank else x


@converters.add("aten::roll")
def roll(x: Value, shifts: Sequence[Dim], axes: Sequence[int] | None = None) -> Value:
    if not axes or not x.rank:
        return ops.reshape(roll(ops.flatten(x), shifts, [0]), x.shape)
    for shift, axis in zip(shifts, axes, strict=True):
        x = ops.roll(x, shift, axis)
    return x


@converters.add("aten::pad")
def pad(x: Value, widths: Sequence[Dim], mode: str, fill: Operand | None = None) -> Value:
    """`widths` are pairs, from the last axis backwards."""
    if mode not in _MODES:
        raise UnsupportedError(f"{mode!r} is not a padding mode")
    unpadded = [0] * (x.rank - len(widths) // 2)
    before, after = [*unpadded, *widths[-2::-2]], [*unpadded, *widths[::-2]]
    if mode == "constant":
        return ops.pad(x, before, after, fill=converted(0 if fill is None else fill, x.dtype))
    if mode != "replicate":
        widest = map(dims.maximum, widths[::2], widths[1::2])
        for size, width in zip(reversed(x.shape), widest, strict=False):
            fits = dims.less(width, size) if mode == "reflect" else dims.less_equal(width, size)
            require(fits, f"a size of {{}} is too small for {mode} padding of {{}}", size, width)
    if mode == "circular":
        return ops.pad(x, before, after, _MODES[mode])
    # These modes read the elements that a negative width removes, so cropping comes last.
    grown = [[dims.maximum(width, 0) for width in side] for side in (before, after)]
    cropped = [[dims.minimum(width, 0) for width in side] for side in (before, after)]
    return ops.pad(ops.pad(x, grown[0], grown[1], _MODES[mode]), cropped[0], cropped[1])


@converters.add("aten::constant_pad_nd")
def constant_pad(x: Value, widths: Sequence[Dim], fill: Operand) -> Value:
    return pad(x, widths, "constant", fill)


@converters.add(*(f"aten::reflection_pad{rank}d" for rank in (1, 2, 3)))
def reflection_pad(x: Value, widths: Sequence[Dim]) -> Value:
    return pad(x, widths, "reflect")


@converters.add(*(f"aten::replication_pad{rank}d" for rank in (1, 2, 3)))
def replication_pad(x: Value, widths: Sequence[Dim]) -> Value:
    return pad(x, widths, "replicate")


@converters.add("aten::tril")
def tril(x: Value, diagonal: Dim) -> Value:
    return ops.where(ops.triangle(x.shape[-2], x.shape[-1], diagonal), x, 0)


@converters.add("aten::triu")
def triu(x: Value, diagonal: Dim) -> Value:
    return ops.where(ops.triangle(x.shape[-2], x.shape[-1], diagonal, upper=True), x, 0)
