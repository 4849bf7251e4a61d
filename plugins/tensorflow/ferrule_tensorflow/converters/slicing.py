"""Ops that cut, join, pad and reverse."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from ferrule import ops
from ferrule.frontend import ConverterMap, choose
from ferrule.ir import Dim, Value, dims
from ferrule_tensorflow.axes import exposed, marks_of, pick, restored
from ferrule_tensorflow.operands import (
    put_rows,
    require_shape,
    shaped,
    sizes_in,
    widths_in,
)

converters = ConverterMap()


@converters.add("Slice")
def slice_by_sizes(x: Value, begin: Value, size: Value) -> Value:
    begin, size = shaped(begin, [x.rank], "starts"), shaped(size, [x.rank], "sizes")
    for axis, (start, count) in enumerate(zip(sizes_in(begin), ops.to_dims(size), strict=True)):
        rest = x.shape[axis] - start
        x = ops.narrow(x, axis, start, dims.select(dims.equal(count, -1), rest, count))
    return x


@converters.add("StridedSlice")
def strided_slice(x: Value, begin: Value, end: Value, strides: Value, **masks: int) -> Value:
    starts, stops, steps = map(ops.to_dims, (begin, end, strides))
    return ops.strided_slice(x, starts, stops, steps, **masks)


@converters.add("TensorStridedSliceUpdate")
def update_slice(
    x: Value, begin: Value, end: Value, strides: Value, update: Value, **masks: int
) -> Value:
    places = strided_slice(ops.reshape(ops.iota(x.size), x.shape), begin, end, strides, **masks)
    return ops.reshape(
        put_rows(ops.flatten(x), places, ops.broadcast_to(update, places.shape)), x.shape
    )


@converters.add("ConcatV2")
def concat(parts: Sequence[Value], axis: Value) -> Value:
    along = ops.to_dim(axis)
    if isinstance(along, int):
        return ops.concat(parts, along)
    for part in parts[1:]:
        length = pick(part.shape, along)
        require_shape(part, ops.place_on_axes([along], [length], parts[0].shape), "part")
    joined = ops.concat([exposed(part, along)[0] for part in parts], 1)
    return restored(joined, parts[0], along, [joined.shape[1]])


@converters.add("Concat")
def concat_with_axis_first(axis: Value, parts: Sequence[Value]) -> Value:
    return concat(parts, axis)


@converters.add("Pack")
def pack(parts: Sequence[Value], *, axis: int) -> Value:
    return ops.stack(parts, axis)


@converters.add("Unpack")
def unpack(x: Value, *, num: int, axis: int) -> list[Value]:
    return [ops.squeeze(part, [axis]) for part in ops.split(x, [1] * num, axis)]


def _split(x: Value, sizes: Sequence[Dim], axis: Dim) -> list[Value]:
    whole, known = exposed(x, axis)
    parts = ops.split(whole, sizes, known)
    return [restored(part, x, axis, [part.shape[known]]) for part in parts]


@converters.add("Split")
def split_evenly(axis: Value, x: Value, *, num_split: int) -> list[Value]:
    along = ops.to_dim(axis)
    return _split(x, [pick(x.shape, along) // num_split] * num_split, along)


@converters.add("SplitV")
def split(x: Value, size_splits: Value, axis: Value, *, num_split: int) -> list[Value]:
    along, given = ops.to_dim(axis), ops.to_dims(shaped(size_splits, [num_split], "sizes"))
    return _split(x, ops.resolve_parts(pick(x.shape, along), given), along)


@converters.add("Pad", "PadV2")
def pad(x: Value, paddings: Value, fill: Value | None = None) -> Value:
    return ops.pad(
        x, *widths_in(paddings, x.rank), fill=ops.zeros([], x.dtype) if fill is None else fill
    )


@converters.add("MirrorPad")
def mirror_pad(x: Value, paddings: Value, *, mode: str) -> Value:
    modes: dict[str, Literal["reflect", "symmetric"]]
    modes = {"REFLECT": "reflect", "SYMMETRIC": "symmetric"}
    return ops.pad(x, *widths_in(paddings, x.rank), choose("mode", mode, modes))


def _reverse(x: Value, marks: Sequence[Dim]) -> Value:
    for axis, (mark, size) in enumerate(zip(marks, x.shape, strict=True)):
        x = ops.narrow(x, axis, dims.select(mark, size - 1, 0), size, dims.select(mark, -1, 1))
    return x


@converters.add("ReverseV2")
def reverse(x: Value, axes: Value) -> Value:
    return _reverse(x, marks_of(ops.to_dims(axes), x.rank))


@converters.add("Reverse")
def reverse_by_mask(x: Value, marks: Value) -> Value:
    return _reverse(x, ops.to_dims(shaped(marks, [x.rank], "mask")))


@converters.add("ReverseSequence")
def reverse_sequence(x: Value, lengths: Value, *, seq_dim: int, batch_dim: int) -> Value:
    return ops.reverse_prefixes(x, lengths, batch_axis=batch_dim, time_axis=seq_dim)


@converters.add("Roll")
def roll(x: Value, shifts: Value, axes: Value) -> Value:
    """The shifts of an axis that is named twice add up."""
    require_shape(shifts, axes.shape, "shifts")
    pairs = zip(ops.to_dims(axes), ops.to_dims(shifts), strict=True)
    placed = [ops.place_on_axes([axis], [shift], [0] * x.rank) for axis, shift in pairs]
    for axis in range(x.rank):
        x = ops.roll(x, sum(shift[axis] for shift in placed), axis)
    return x
