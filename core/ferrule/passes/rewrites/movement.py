"""Clean-up of ops that only move elements."""

from __future__ import annotations

import dataclasses
import operator
from typing import TypeVar

from ferrule import ops
from ferrule.ir import Shape, Value, dims
from ferrule.ops.basic.movement import Broadcast, Concat, Pad, Reshape, Slice, Transpose
from ferrule.ops.nn.convolution import Conv
from ferrule.ops.nn.window import Windowed
from ferrule.passes.patterns import capture, node
from ferrule.passes.rewriter import DeclinedError, Rewrites, guard
from ferrule.passes.rewrites.queries import filled, op_of, operands_of

rewrites = Rewrites()

_W = TypeVar("_W", bound=Windowed)
_X = capture("x")


@rewrites.add(node((Reshape, Broadcast, Slice, Transpose), _X) | node(Pad, _X, capture()))
def idle_movement(root: Value, x: Value) -> Value:
    """A reshape, broadcast, slice, transposition or padding that leaves every element in place."""
    guard(root.shape == x.shape, "it changes the shape")
    op = root.producer and root.producer.op
    if isinstance(op, Slice):
        guard(op.step == 1, "it has a step")
    if isinstance(op, Transpose):
        guard(op.permutation == tuple(range(x.rank)), "it swaps axes")
    return x


@rewrites.add(node(Concat))
def idle_concat(root: Value) -> Value:
    """A concatenation needs no empty parts, and one of a single part is that part."""
    axis, parts = op_of(root, Concat).axis, operands_of(root)
    kept = [part for part in parts if part.shape[axis] != 0] or parts[:1]
    guard(len(kept) < len(parts) or len(parts) == 1, "no part is empty")
    return ops.concat(kept, axis)


@rewrites.add(node(Reshape, node(Reshape, _X, shared=True)))
def reshape_of_reshape(root: Value, x: Value) -> Value:
    """Only the last shape counts."""
    return ops.reshape(x, root.shape)


@rewrites.add(node(Transpose, node(Transpose, _X, name="inner", shared=True)))
def transpose_of_transpose(root: Value, inner: Value, x: Value) -> Value:
    """Two permutations make one."""
    first, second = (op_of(value, Transpose).permutation for value in (inner, root))
    return ops.transpose(x, [first[axis] for axis in second])


@rewrites.add(
    node(Reshape, node(Transpose, node(Reshape, _X, name="before", shared=True), name="after"))
)
def transpose_between_reshapes(root: Value, after: Value, before: Value, x: Value) -> Value:
    """Move whole groups of axes, where the first reshape only merges or the second only splits."""
    permutation = op_of(after, Transpose).permutation
    if groups := merged_axes(x.shape, before.shape):
        moved = ops.transpose(x, [axis for group in permutation for axis in groups[group]])
        return ops.reshape(moved, root.shape)
    if groups := merged_axes(root.shape, after.shape):
        order = [axis for group in range(before.rank) for axis in groups[permutation.index(group)]]
        split = ops.reshape(x, [root.shape[axis] for axis in order])
        return ops.transpose(split, map(order.index, range(root.rank)))
    raise DeclinedError("the reshapes cut across the transposed axes")


def merged_axes(fine: Shape, coarse: Shape) -> list[range] | None:
    """The run of axes of `fine` that makes up each axis of `coarse`, if there are such runs."""
    groups, start = [], 0
    for axis, size in enumerate(coarse):
        stops = [len(fine)] if axis == len(coarse) - 1 else range(start, len(fine) + 1)
        stop = next((stop for stop in stops if dims.product(fine[start:stop]) == size), None)
        if stop is None:
            return None
        groups.append(range(start, stop))
        start = stop
    return groups


@rewrites.add(node(Conv, node(Pad, _X, filled(0), name="padded", shared=True), capture("weights")))
def pad_into_conv(root: Value, padded: Value, x: Value, weights: Value) -> Value:
    """A convolution pads with zeros itself. A pool does not: its padding takes no part."""
    return ops.apply(with_padding(op_of(root, Conv), op_of(padded, Pad)), x, weights)


def with_padding(conv: _W, pad: Pad) -> _W:
    """A convolution whose own padding includes that of `pad`."""
    guard(pad.before[:2] == pad.after[:2] == (0, 0), "it pads the batch or the channels")
    before = tuple(map(operator.add, conv.before, pad.before[2:]))
    after = tuple(map(operator.add, conv.after, pad.after[2:]))
    return dataclasses.replace(conv, before=before, after=after)
