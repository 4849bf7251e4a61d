"""What a mask computes: which run of keys each query sees, and what else must hold.

An axis here is that of the keys, counted from the end so that broadcasting keeps it. The functions
build what they return, so they are for a rewrite to call.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ferrule import ops
from ferrule.frozen import frozen
from ferrule.ir import BOOL, FLOAT32, INT64, Array, Dim, Op, Shape, Value, dims
from ferrule.ir.dtypes import is_half
from ferrule.ir.interpreter import run_reference
from ferrule.ops.basic.casting import Cast
from ferrule.ops.basic.common import with_axis
from ferrule.ops.basic.elementwise import Elementwise, Where
from ferrule.ops.basic.movement import Broadcast, Reshape, Slice, Transpose
from ferrule.ops.tensor.creation import Iota
from ferrule.passes.rewriter import guard
from ferrule.passes.rewrites.queries import array_of, fill_of, is_from, op_of, operands_of

_VIEWS = (Reshape, Transpose, Slice, Broadcast)
_MAX_VISITS = 250
_SMALL, _FAR = 2**52, 2**61
"""Sums of `_MAX_VISITS` small numbers and one that is not too far do not wrap around."""


class Choice(NamedTuple):
    """A tensor that is `where(condition, if_true, if_false)`, for two scalars."""

    condition: Value
    if_true: Array
    if_false: Array


@frozen
class Sight:
    """Key `j` is seen if all the masks hold there, and `start <= j < end` for all the bounds."""

    masks: tuple[Value, ...] = ()
    starts: tuple[Value, ...] = ()
    ends: tuple[Value, ...] = ()

    def __and__(self, other: Sight) -> Sight:
        return Sight(self.masks + other.masks, self.starts + other.starts, self.ends + other.ends)

    @property
    def is_bounded(self) -> bool:
        """Whether it has a start or an end."""
        return bool(self.starts or self.ends)

    def stretched(self, length: Dim, keys: Dim) -> Sight:
        """For a mask of this `length` that broadcasts to `keys`, so may turn out to have one."""
        if length == keys:
            return self
        starts, ends = (
            tuple(ops.where(bound < length, bound, keys) for bound in bounds)
            for bounds in (self.starts, self.ends)
        )
        return Sight(self.masks, starts, ends)


class _Ramp(NamedTuple):
    """A tensor that is `sign * j + offset` at key `j`."""

    sign: int
    offset: Value


class MaskReader:
    """Looks at the nodes that make one mask. It declines the rewrite if they are too many."""

    def __init__(self) -> None:
        self._visits = 0

    def choice(self, value: Value) -> Choice | None:
        """A tensor of at most two numbers, as the condition that chooses between them."""
        if value.dtype == BOOL:
            return Choice(value, np.array(True), np.array(False))
        return _constant_choice(value) if value.is_constant else self._derived_choice(value)

    def sight(self, mask: Value, truth: bool = True, axis: int = -1) -> Sight:
        """Where a boolean tensor is `truth`."""
        if fill_of(mask) == truth:
            return Sight()
        found = None if _is_level(mask, axis) else self._bounded_sight(mask, truth, axis)
        return found if found and found.is_bounded else Sight((mask if truth else ~mask,))

    def _visit(self, value: Value) -> Op | None:
        self._visits += 1
        guard(self._visits <= _MAX_VISITS, "the mask takes too many nodes")
        return value.producer.op if value.producer else None

    def _derived_choice(self, value: Value) -> Choice | None:
        op, operands = self._visit(value), operands_of(value)
        varying = {operand for operand in operands if fill_of(operand) is None}
        if not isinstance(op, (*_VIEWS, Elementwise, Where, Cast)) or len(varying) != 1:
            return None
        (source,) = varying
        if (inner := self.choice(source)) is None:
            return None
        if isinstance(op, _VIEWS):
            return inner._replace(condition=_viewed(inner.condition, value))
        if_true, if_false = (
            _held(run_reference(op, [number if x is source else _number(x) for x in operands])[0])
            for number in (inner.if_true, inner.if_false)
        )
        return Choice(inner.condition, if_true, if_false)

    def _bounded_sight(self, mask: Value, truth: bool, axis: int) -> Sight | None:
        op, operands = self._visit(mask), operands_of(mask)
        if mask.is_constant:
            return _constant_sight(mask, truth, axis)
        if isinstance(op, _VIEWS):
            return self._sight_through(mask, truth, axis)
        function = op.function if isinstance(op, Elementwise) else None
        if function == ("bitwise_and" if truth else "bitwise_or"):
            first, second = (self._sight_within(mask, x, truth, axis) for x in operands)
            return first & second
        if function in ("less", "less_equal") and operands[0].dtype == INT64:
            left, right = operands if truth else operands[::-1]
            return self._comparison(left, right, int((function == "less_equal") == truth), axis)
        choice = self._derived_choice(mask)
        if choice is None or choice.if_true == choice.if_false:
            return None
        return self._sight_within(mask, choice.condition, bool(choice.if_true) == truth, axis)

    def _sight_within(self, whole: Value, part: Value, truth: bool, axis: int) -> Sight:
        found = self.sight(part, truth, axis)
        return found.stretched(part.shape[axis], whole.shape[axis]) if found.is_bounded else found

    def _sight_through(self, view: Value, truth: bool, axis: int) -> Sight | None:
        (source,) = operands_of(view)
        if is_from(view, Broadcast):
            return self._sight_within(view, source, truth, axis)
        if (inner := _source_axis(view, axis)) is None:
            return None
        found, skipped = self.sight(source, truth, inner), _skipped(view, axis)
        starts, ends = (
            tuple(_level_viewed(bound, view, axis, inner) - skipped for bound in bounds)
            for bounds in (found.starts, found.ends)
        )
        return Sight(tuple(_viewed(mask, view) for mask in found.masks), starts, ends)

    def _comparison(self, left: Value, right: Value, slack: int, axis: int) -> Sight | None:
        """Where `left < right + slack`."""
        is_left = _is_level(right, axis)
        varying, limit = (left, right) if is_left else (right, left)
        is_distance = is_left and self._visit(left) == Elementwise("abs")
        ramp = self._ramp(operands_of(left)[0] if is_distance else varying, axis)
        if ramp is None or not _is_level(limit, axis):
            return None
        sight, limit = Sight(), ops.clip(limit, -_FAR, _FAR)
        for sign, offset in [ramp, (-ramp.sign, -ramp.offset)] if is_distance else [ramp]:
            meeting = limit - offset if sign > 0 else offset - limit
            if is_left == (sign > 0):
                sight &= Sight(ends=(meeting + slack,))
            else:
                sight &= Sight(starts=(meeting + (1 - slack),))
        return sight

    def _ramp(self, value: Value, axis: int) -> _Ramp | None:
        op, operands = self._visit(value), operands_of(value)
        if _is_level(value, axis):
            return None
        if isinstance(op, Iota):
            return _Ramp(1, ops.constant(0, INT64))
        if value.is_constant:
            return _constant_ramp(value, axis) if self._is_small(value) else None
        if isinstance(op, _VIEWS):
            inner = _source_axis(value, axis)
            if inner is None or (ramp := self._ramp(operands[0], inner)) is None:
                return None
            offset = _level_viewed(ramp.offset, value, axis, inner)
            return _Ramp(ramp.sign, offset + ramp.sign * _skipped(value, axis))
        if op not in (Elementwise("add"), Elementwise("subtract")):
            return None
        side = int(_is_level(operands[0], axis))
        other = operands[1 - side]
        if not (_is_level(other, axis) and self._is_small(other)):
            return None
        if (ramp := self._ramp(operands[side], axis)) is None:
            return None
        if op == Elementwise("add"):
            return _Ramp(ramp.sign, ramp.offset + other)
        return (
            _Ramp(-ramp.sign, other - ramp.offset)
            if side
            else ramp._replace(offset=ramp.offset - other)
        )

    def _is_small(self, value: Value) -> bool:
        """Whether it is a sum of positions, sizes and modest constants."""
        op = self._visit(value)
        if (elements := value.elements({})) is not None:
            if elements.dtype == object:
                elements = np.array([dims.bounds(dim) for dim in elements.flat], object)
            return bool(((elements >= -_SMALL) & (elements <= _SMALL)).all())
        is_sum = op in (Elementwise("add"), Elementwise("subtract"))
        is_plain = is_sum or isinstance(op, (Iota, *_VIEWS))
        return is_plain and all(map(self._is_small, operands_of(value)))


def _is_level(value: Value, axis: int) -> bool:
    """Whether its shape shows that it is the same for every key."""
    return value.rank < -axis or value.shape[axis] == 1


def _held(number: Array) -> Array:
    return np.asarray(number, FLOAT32 if is_half(number.dtype) else None)


def _number(uniform: Value) -> Array:
    source = operands_of(uniform)[0] if is_from(uniform, Broadcast) else uniform
    return _held(array_of(source).reshape(-1)[0])


def _constant_choice(value: Value) -> Choice | None:
    array = array_of(value)
    if array.size == 0 or array.dtype.itemsize > INT64.itemsize or array.dtype == object:
        return None
    bits = np.ascontiguousarray(array).view(f"u{array.dtype.itemsize}").reshape(array.shape)
    is_first = bits == bits.flat[0]
    other = int(is_first.argmin())
    if not (is_first | (bits == bits.flat[other])).all():
        return None
    return Choice(ops.constant(is_first), _held(array.flat[0]), _held(array.flat[other]))


def _constant_ramp(value: Value, axis: int) -> _Ramp | None:
    array = array_of(value)
    steps = np.unique(np.diff(array, axis=axis)).tolist()
    return _Ramp(steps[0], ops.constant(array.take([0], axis))) if steps in ([1], [-1]) else None


def _constant_sight(mask: Value, truth: bool, axis: int) -> Sight | None:
    seen = array_of(mask) == truth
    if seen.size == 0:
        return None
    keys, count = seen.shape[axis], seen.sum(axis, keepdims=True)
    start = seen.argmax(axis, keepdims=True)
    end = np.where(count > 0, keys - np.flip(seen, axis).argmax(axis, keepdims=True), 0)
    return Sight(
        () if (end - start == count).all() else (ops.constant(seen),),
        (ops.constant(start, INT64),) if start.any() else (),
        (ops.constant(end, INT64),) if (end < keys).any() else (),
    )


def _source_axis(view: Value, axis: int) -> int | None:
    """The axis of a view's operand whose elements `axis` runs through, one after another."""
    op, (source,) = op_of(view, Op), operands_of(view)
    if isinstance(op, Transpose):
        return op.permutation[axis] - view.rank
    if isinstance(op, Slice):
        return axis if op.step == 1 or op.axis != view.rank + axis else None
    if isinstance(op, Broadcast):
        return None if _is_level(source, axis) or source.shape[axis] != view.shape[axis] else axis

    def place(shape: Shape, at: int) -> tuple[Dim, Dim]:
        return shape[at], dims.product(shape[at:][1:])

    axes = range(-source.rank, 0)
    return next((at for at in axes if place(source.shape, at) == place(view.shape, axis)), None)


def _skipped(view: Value, axis: int) -> Dim:
    op = op_of(view, Op)
    return op.start if isinstance(op, Slice) and op.axis == view.rank + axis else 0


def _viewed(x: Value, view: Value) -> Value:
    """What a view makes of a tensor that broadcasts to its operand."""
    op, (source,) = op_of(view, Op), operands_of(view)
    return x if isinstance(op, Broadcast) else ops.apply(op, ops.broadcast_to(x, source.shape))


def _level_viewed(x: Value, view: Value, axis: int, inner: int) -> Value:
    """`_viewed` for one that is the same along the operand's axis `inner`, and stays so."""
    op, (source,) = op_of(view, Op), operands_of(view)
    is_cut = isinstance(op, Slice) and op.axis == view.rank + axis
    if is_cut or isinstance(op, Broadcast):
        return x
    x = ops.broadcast_to(x, with_axis(source.shape, source.rank + inner, 1))
    if isinstance(op, Reshape):
        return ops.reshape(x, with_axis(view.shape, view.rank + axis, 1))
    return ops.apply(op, x)
