"""Operators that read a shape, make a tensor, or cut, join and reorder elements."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Literal

from ferrule import ModelError, UnsupportedError, ops
from ferrule.frontend import Context, ConverterMap, choose
from ferrule.ir import FLOAT32, Dim, Shape, Value, dims

converters = ConverterMap()

_MIRRORS: Mapping[str, Literal["reflect", "symmetric"]] = {
    "REFLECT": "reflect",
    "SYMMETRIC": "symmetric",
}


def _sizes(x: Value) -> Shape:
    return ops.to_dims(x, signed=False)


def _axis(x: Value) -> int:
    return ops.to_ints(ops.reshape(x, []), "axis")[0]


converters.add("SHAPE")(lambda x: ops.from_dims(x.shape))
converters.add("RANK")(lambda x: ops.from_dims(x.rank))
converters.add("BROADCAST_ARGS")(
    lambda a, b: ops.from_dims(ops.broadcast_shapes(_sizes(a), _sizes(b)))
)
converters.add("ZEROS_LIKE")(lambda x: ops.zeros(x.shape, x.dtype))
converters.add("FILL")(lambda shape, x: ops.broadcast_to(ops.reshape(x, []), _sizes(shape)))
converters.add("RANGE")(ops.rounded_arange)
converters.add("BROADCAST_TO")(lambda x, shape: ops.broadcast_to(x, _sizes(shape)))
converters.add("TILE")(lambda x, repeats: ops.tile(x, _sizes(repeats)))
converters.add("EXPAND_DIMS")(lambda x, axis: ops.insert_axes(x, [ops.to_dim(axis)]))
converters.add("TRANSPOSE")(lambda x, order: ops.transpose(x, ops.to_ints(order, "permutation")))
converters.add("REVERSE_V2")(lambda x, axes: ops.flip(x, ops.to_ints(axes, "axes")))
converters.add("CONCATENATION")(lambda *parts, axis: ops.concat(parts, axis))
converters.add("PACK")(lambda *parts, axis: ops.stack(parts, axis))


def _seed(seed: int, seed2: int) -> int | None:
    return hash((seed, seed2)) if (seed, seed2) != (0, 0) else None


def _random(distribution: Literal["uniform", "normal"], shape: Value, **seeds: int) -> Value:
    return ops.random(distribution, _sizes(shape), FLOAT32, _seed(**seeds))


converters.add("RANDOM_UNIFORM")(functools.partial(_random, "uniform"))
converters.add("RANDOM_STANDARD_NORMAL")(functools.partial(_random, "normal"))


@converters.add("MULTINOMIAL")
def draw_classes(logits: Value, count: Value, **seeds: int) -> Value:
    return ops.draw_classes(logits, ops.to_dim(count, signed=False), _seed(**seeds))


@converters.add("RESHAPE")
def reshape(x: Value, shape: Value | None = None, *, new_shape: Shape) -> Value:
    """Old files have the shape as an option, in which `[0]` is that of a scalar."""
    if shape is not None and shape.rank == 1:
        return ops.reshape(x, ops.resolve_shape(x.shape, ops.to_dims(shape)))
    return ops.reshape(x, () if new_shape == (0,) else new_shape)


@converters.add("SQUEEZE")
def squeeze(x: Value, *, squeeze_dims: Sequence[int]) -> Value:
    axes = {ops.normalize_axis(axis, x.rank) for axis in squeeze_dims}
    return ops.squeeze(x, axes) if axes else ops.remove_unit_axes(x)


@converters.add("SLICE")
def take_box(x: Value, starts: Value, sizes: Value) -> Value:
    """A size of -1 reaches to the end."""
    box = zip(x.shape, _sizes(starts), ops.to_dims(sizes), strict=True)
    for axis, (length, start, size) in enumerate(box):
        x = ops.narrow(x, axis, start, ops.resolve_parts(length, (start, size))[1])
    return x


@converters.add("STRIDED_SLICE")
def strided_slice(
    x: Value, begin: Value, end: Value, strides: Value, *, offset: bool, **masks: int
) -> Value:
    """With `offset`, each end counts from its start, and does not wrap around.

    Unlike in TensorFlow, `begin_mask` also applies to an axis that shrinks to one index.
    """
    starts, stops, steps = map(ops.to_dims, (begin, end, strides))
    firsts = masks["begin_mask"] & masks["shrink_axis_mask"]
    starts = tuple(0 if firsts >> i & 1 else start for i, start in enumerate(starts))
    if offset:
        if masks["begin_mask"] or masks["ellipsis_mask"] or masks["new_axis_mask"]:
            raise UnsupportedError("it has both an offset and a mask that moves its starts")
        axes = list(zip(starts, stops, x.shape, strict=False))
        ends = [(dims.select(-first, first + n, first) + count, n) for first, count, n in axes]
        stops = tuple(dims.select(-end, end - n, end) for end, n in ends)
    return ops.strided_slice(x, starts, stops, steps, **masks)


@converters.add("SPLIT")
def split_evenly(axis: Value, x: Value, *, num_splits: int, context: Context) -> list[Value]:
    count = len(context.node.outputs)
    if num_splits != count:
        raise ModelError(f"it cuts {num_splits} parts for {count} results")
    return ops.split(x, [x.shape[_axis(axis)] // count] * count, _axis(axis))


@converters.add("SPLIT_V")
def split(x: Value, sizes: Value, axis: Value) -> list[Value]:
    return ops.split(x, ops.resolve_parts(x.shape[_axis(axis)], ops.to_dims(sizes)), _axis(axis))


@converters.add("UNPACK")
def unpack(x: Value, *, axis: int, context: Context) -> list[Value]:
    slices = ops.split(x, [1] * len(context.node.outputs), axis)
    return [ops.squeeze(item, [axis]) for item in slices]


@converters.add("PAD", "PADV2")
def pad(x: Value, widths: Value, fill: Value | None = None) -> Value:
    sides = _sizes(widths)
    return ops.pad(x, sides[::2], sides[1::2], fill=0 if fill is None else fill)


@converters.add("MIRROR_PAD")
def mirror(x: Value, widths: Value, *, mode: str) -> Value:
    sides = _sizes(widths)
    return ops.pad(x, sides[::2], sides[1::2], choose("mode", mode, _MIRRORS))


def _spaced(x: Value, gaps: Sequence[Dim], fill: Value) -> Value:
    """`x` with so many fills between neighbours, by axis."""
    pairs = ops.unsqueeze(x, range(1, 2 * x.rank, 2))
    pairs = ops.pad(pairs, [0] * pairs.rank, [w for gap in gaps for w in (0, gap)], fill=fill)
    sizes = [size * (gap + 1) for size, gap in zip(x.shape, gaps, strict=True)]
    excess = [-dims.minimum(gap, size) for size, gap in zip(sizes, gaps, strict=True)]
    return ops.pad(ops.reshape(pairs, sizes), [0] * x.rank, excess)


@converters.add("DILATE")
def dilate(x: Value, dilations: Value, fill: Value) -> Value:
    return _spaced(x, [step - 1 for step in _sizes(dilations)], fill)


@converters.add("STABLEHLO_PAD")
def pad_between(x: Value, fill: Value, *, before: Shape, after: Shape, between: Shape) -> Value:
    return ops.pad(_spaced(x, between, fill), before, after, fill=fill)


@converters.add("REVERSE_SEQUENCE")
def reverse_prefixes(x: Value, lengths: Value, *, seq_dim: int, batch_dim: int) -> Value:
    return ops.reverse_prefixes(x, lengths, batch_axis=batch_dim, time_axis=seq_dim)
