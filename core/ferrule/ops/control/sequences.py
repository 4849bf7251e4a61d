"""Sequences and optionals. They are values: an op returns a new one and leaves its operand be."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from ferrule.errors import InputError, ModelError, UnsupportedError
from ferrule.frozen import frozen
from ferrule.ir import (
    INT64,
    UNKNOWN,
    Array,
    DType,
    Op,
    OptionalType,
    SequenceType,
    Shape,
    TensorType,
    Type,
    UnrankedType,
    Value,
    register,
)
from ferrule.ir.types import cases_of, join, map_dims, shape_text
from ferrule.ops.basic.casting import cast
from ferrule.ops.basic.common import apply, normalize_axis, with_axis
from ferrule.ops.basic.literals import from_dims
from ferrule.ops.basic.movement import concrete, reshape

_POSITION = TensorType(INT64, ())


def _sequence(type_: Type, *positions: Type) -> SequenceType:
    if not isinstance(type_, SequenceType):
        raise ModelError(f"expected a sequence or an optional, not {type_}")
    if any(position != _POSITION for position in positions):
        raise ModelError(f"a position in a sequence must be one int64, not {positions[0]}")
    return type_


def _element(type_: Type, *positions: Type) -> Type:
    element = _sequence(type_, *positions).element
    if element is None:
        raise ModelError("a sequence is read, but nothing is ever written to it")
    return element


def _position(position: Array, length: int, *, past_end: bool = False) -> int:
    if not -length <= int(position) < length + past_end:
        raise InputError(f"position {position} is out of range for a sequence of {length} items")
    return int(position) + (length if position < 0 else 0)


@register
@frozen
class MakeSequence(Op):
    """A sequence, or an optional, of the operands. An empty one may be told its `element` type."""

    name = "make_sequence"
    optional: bool = False
    element: Type | None = None

    def infer(self, *items: Type) -> SequenceType:
        element = functools.reduce(join, items) if items else self.element
        return OptionalType(element) if self.optional else SequenceType(element)

    def reference(self, *items: Any) -> list[Any]:
        return list(items)


@register
@frozen
class SequenceLength(Op):
    """The number of items, as an int64."""

    name = "sequence_length"

    def infer(self, sequence: Type) -> TensorType:
        _sequence(sequence)
        return _POSITION

    def reference(self, sequence: list[Any]) -> Array:
        return np.array(len(sequence), INT64)


@register
@frozen
class SequenceAt(Op):
    """The item at a position, which may count from the end."""

    name = "sequence_at"

    def infer(self, sequence: Type, position: Type) -> Type:
        return _element(sequence, position)

    def reference(self, sequence: list[Any], position: Array) -> Any:
        return sequence[_position(position, len(sequence))]


@register
@frozen
class SequenceInsert(Op):
    """The sequence with an item put before a position or, with no third operand, at the end."""

    name = "sequence_insert"

    def infer(self, sequence: Type, item: Type, *position: Type) -> SequenceType:
        element = _sequence(sequence, *position).element
        return SequenceType(join(element, item) if element else item)

    def reference(self, sequence: list[Any], item: Any, *position: Array) -> list[Any]:
        at = _position(position[0], len(sequence), past_end=True) if position else len(sequence)
        return [*sequence[:at], item, *sequence[at:]]


@register
@frozen
class SequenceErase(Op):
    """The sequence without the item at a position."""

    name = "sequence_erase"

    def infer(self, sequence: Type, position: Type) -> SequenceType:
        return _sequence(sequence, position)

    def reference(self, sequence: list[Any], position: Array) -> list[Any]:
        at = _position(position, len(sequence))
        return [*sequence[:at], *sequence[at + 1 :]]


@register
@frozen
class SequenceConcat(Op):
    """A sequence's tensors joined along an axis or, with `stack`, along a new one.

    An empty sequence gives a tensor of `empty_dtype` and `empty_shape`.
    """

    name = "sequence_concat"
    axis: int
    stack: bool
    empty_dtype: DType
    empty_shape: Shape

    def infer(self, sequence: Type) -> Type:
        first, *others = _joined(sequence, self.axis, stack=self.stack)[1]
        return UnrankedType((first, *others)) if others else first

    def reference(self, sequence: list[Array]) -> Array:
        if not sequence:
            return np.empty(concrete(self.empty_shape), self.empty_dtype)
        parts = [np.expand_dims(item, self.axis) if self.stack else item for item in sequence]
        if len({with_axis(part.shape, self.axis) for part in parts}) > 1:
            raise InputError(
                f"cannot join the shapes {', '.join(shape_text(item.shape) for item in sequence)}"
            )
        return np.concatenate(parts, self.axis)


def _joined(sequence: Type, axis: int, *, stack: bool) -> tuple[int, list[TensorType]]:
    """The axis counted from the front, and the result for each rank that the items may have."""
    if not (cases := cases_of(_element(sequence))):
        raise ModelError(f"only tensors can be joined, not the items of a {sequence}")
    if axis < 0 and len(cases) > 1:
        raise UnsupportedError(f"the items of a {sequence} need an axis that counts from the front")
    axis = normalize_axis(axis, cases[0].rank + stack)
    return axis, [
        case.with_shape((*case.shape[:axis], UNKNOWN, *case.shape[axis + (not stack) :]))
        for case in cases
    ]


def _as_position(position: Value | int) -> Value:
    return (
        reshape(cast(position, INT64), []) if isinstance(position, Value) else from_dims(position)
    )


def sequence(items: Sequence[Value] = ()) -> Value:
    """A sequence of `items`. An empty one takes its element type from the first write."""
    return apply(MakeSequence(), *items)


def optional(item: Value | None, type_: Type | None = None) -> Value:
    """An optional that holds `item`; for an empty one, `type_` may say what it could have held."""
    if item is not None:
        return apply(MakeSequence(optional=True), item)
    element = type_ and map_dims(type_, lambda dim: dim if isinstance(dim, int) else UNKNOWN)
    return apply(MakeSequence(optional=True, element=element))


def sequence_length(items: Value) -> Value:
    """The number of items in a sequence or optional."""
    if items.producer is not None and isinstance(items.producer.op, MakeSequence):
        return from_dims(len(items.producer.inputs))
    return apply(SequenceLength(), items)


def sequence_at(items: Value, position: Value | int) -> Value:
    """One item of a sequence or optional. Sizes on which items may differ become new symbols."""
    position, maker = _as_position(position), items.producer
    made_of = maker.inputs if maker is not None and isinstance(maker.op, MakeSequence) else ()
    if (known := position.constant) is not None and -len(made_of) <= int(known) < len(made_of):
        return made_of[int(known)]
    return apply(SequenceAt(), items, position)


def sequence_insert(items: Value, item: Value, position: Value | int | None = None) -> Value:
    """`items` with `item` before `position`; by default, at the end."""
    return apply(
        SequenceInsert(), items, item, *([] if position is None else [_as_position(position)])
    )


def sequence_erase(items: Value, position: Value | int = -1) -> Value:
    """`items` without the one at `position`."""
    return apply(SequenceErase(), items, _as_position(position))


def sequence_concat(items: Value, axis: int, *, stack: bool = False) -> Value:
    """A sequence's tensors joined along `axis`, a new one if `stack`. Its size is a new symbol."""
    axis, (result, *_) = _joined(items.type, axis, stack=stack)
    empty = tuple(0 if size is UNKNOWN else size for size in result.shape)
    return apply(SequenceConcat(axis, stack, result.dtype, empty), items)
