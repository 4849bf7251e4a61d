"""Sequences and optionals.

Exporters use sequences for Python's lists, whose items are mostly known as the graph is built.
Such a sequence is worked on item by item, so that its tensors keep their shapes and it vanishes.
"""

from __future__ import annotations

from ferrule import ModelError, ops
from ferrule.frontend import ConverterMap
from ferrule.ir import INT64, Dim, OptionalType, SequenceType, Type, Value, dims, require

converters = ConverterMap()

_MAX_UNROLLED = 256
"""The most items that a sequence is taken apart into."""


def _sequence(items: Value) -> Value:
    """The core takes an optional for a sequence of one item at most. ONNX must not."""
    if type(items.type) is not SequenceType:
        raise ModelError(f"expected a sequence, not {items.type}")
    return items


def _known_items(items: Value) -> list[Value] | None:
    length = ops.sequence_length(_sequence(items)).constant
    if length is None or length > _MAX_UNROLLED:
        return None
    return [ops.sequence_at(items, position) for position in range(int(length))]


@converters.add("SequenceEmpty", since=11, ignores=["dtype"])
def sequence_empty() -> Value:
    """It takes its element type, rank included, from what is first put into it."""
    return ops.sequence()


@converters.add("SequenceConstruct", since=11)
def sequence_construct(first: Value, *others: Value) -> Value:
    return ops.sequence([first, *others])


@converters.add("SequenceLength", since=11)
def sequence_length(items: Value) -> Value:
    return ops.sequence_length(_sequence(items))


@converters.add("SequenceAt", since=11)
def sequence_at(items: Value, position: Value) -> Value:
    return ops.sequence_at(_sequence(items), position)


@converters.add("SequenceInsert", since=11)
def sequence_insert(items: Value, item: Value, position: Value | None = None) -> Value:
    if position is None and (known := _known_items(items)) is not None:
        return ops.sequence([*known, item])
    return ops.sequence_insert(_sequence(items), item, position)


@converters.add("SequenceErase", since=11)
def sequence_erase(items: Value, position: Value | None = None) -> Value:
    return ops.sequence_erase(_sequence(items), -1 if position is None else position)


@converters.add("ConcatFromSequence", since=11)
def concat_from_sequence(items: Value, *, axis: int, new_axis: int = 0) -> Value:
    if known := _known_items(items):
        return ops.stack(known, axis) if new_axis else ops.concat(known, axis)
    return ops.sequence_concat(items, axis, stack=bool(new_axis))


@converters.add("SplitToSequence", since=11)
def split_to_sequence(
    x: Value, split: Value | None = None, *, axis: int = 0, keepdims: int = 1
) -> Value:
    axis = ops.normalize_axis(axis, x.rank)
    if split is None:
        return _split_evenly(x, axis, 1, squeeze=not keepdims)
    if split.rank == 0:
        return _split_evenly(x, axis, ops.to_dim(split, signed=False), squeeze=False)
    if split.rank != 1:
        raise ModelError(f"its split must be a scalar or a vector, not {split.type}")
    if isinstance(split.size, int) and 0 < split.size <= _MAX_UNROLLED:
        return ops.sequence(ops.split(x, ops.to_dims(split, signed=False), axis))
    return _split_by_sizes(x, axis, ops.cast(split, INT64))


def _split_evenly(x: Value, axis: int, size: Dim, *, squeeze: bool) -> Value:
    """Parts of one `size`, but for the last, which has what is left."""
    require(dims.less(0, size), "cannot split into parts of size {}", size)
    length = x.shape[axis]
    count = dims.ceildiv(length, dims.maximum(size, 1))

    def part(index: Dim) -> Value:
        width = size if length % size == 0 else dims.minimum(size, length - index * size)
        piece = ops.narrow(x, axis, index * size, width)
        return ops.squeeze(piece, [axis]) if squeeze else piece

    def step(index: Value, parts: Value) -> list[Value]:
        return [ops.sequence_insert(parts, part(ops.to_dim(index, signed=False)))]

    if isinstance(count, int) and 0 < count <= _MAX_UNROLLED:
        return ops.sequence([part(index) for index in range(count)])
    return ops.for_loop(count, [ops.sequence()], step)[0]


def _split_by_sizes(x: Value, axis: int, sizes: Value) -> Value:
    def step(index: Value, start: Value, parts: Value) -> list[Value]:
        size = ops.gather(sizes, index, 0)
        part = ops.narrow(x, axis, ops.to_dim(start, signed=False), ops.to_dim(size, signed=False))
        return [start + size, ops.sequence_insert(parts, part)]

    end, parts = ops.for_loop(sizes.size, [ops.from_dims(0), ops.sequence()], step)
    length, total = x.shape[axis], ops.to_dim(end)
    require(dims.equal(length, total), "cannot split a size of {} into {} in all", length, total)
    return parts


@converters.add("Optional", since=15)
def optional(item: Value | None = None, *, type: Type | None = None) -> Value:  # noqa: A002
    return ops.optional(item, type)


@converters.add("OptionalHasElement", since=15)
def optional_has_element(x: Value | None = None) -> Value:
    if x is None or not isinstance(x.type, OptionalType):
        return ops.constant(x is not None)
    return ops.sequence_length(x) > 0


@converters.add("OptionalGetElement", since=15)
def optional_get_element(x: Value) -> Value:
    return ops.sequence_at(x, 0) if isinstance(x.type, OptionalType) else x
