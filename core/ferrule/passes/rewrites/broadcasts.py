"""Moving broadcasts later, so that ops work on fewer elements and constants stay small."""

from __future__ import annotations

from ferrule import ops
from ferrule.ir import Kind, Op, Value, kind
from ferrule.ops.basic.casting import Bitcast, Cast
from ferrule.ops.basic.elementwise import Where
from ferrule.ops.basic.functions import FUNCTIONS
from ferrule.ops.basic.movement import Broadcast, Reshape, Slice, Transpose
from ferrule.ops.nn.attention import Attention
from ferrule.passes.patterns import capture, node
from ferrule.passes.rewriter import Rewrites, guard
from ferrule.passes.rewrites.queries import fill_of, is_from, op_of, operands_of

rewrites = Rewrites()

_DIVISIONS = ("divide", "floor_divide", "mod", "fmod")


def _is_plain_broadcast(value: Value) -> bool:
    """Whether `value` is a broadcast, and it is known now which axes it stretches."""
    if not is_from(value, Broadcast):
        return False
    pairs = zip(reversed(operands_of(value)[0].shape), reversed(value.shape), strict=False)
    return all(size in (1, stretched) for size, stretched in pairs)


def _source(value: Value) -> Value:
    return operands_of(value)[0] if _is_plain_broadcast(value) else value


def _aligned_source(value: Value) -> Value:
    source = _source(value)
    return ops.unsqueeze(source, range(value.rank - source.rank))


_WIDE = capture("wide", _is_plain_broadcast)


@rewrites.add(node(Broadcast, node(Broadcast, capture("x"), shared=True)))
def broadcast_of_broadcast(root: Value, x: Value) -> Value:
    """Only the last shape counts."""
    return ops.broadcast_to(x, root.shape)


@rewrites.add(node((*FUNCTIONS, Cast, Bitcast, Where), reading=Broadcast))
def elementwise_of_broadcast(root: Value) -> Value:
    """An elementwise op broadcasts by itself; what is then missing is stretched afterwards."""
    op, operands = op_of(root, Op), operands_of(root)
    guard(any(map(_is_plain_broadcast, operands)), "no operand is a broadcast")
    result = ops.apply(op, *map(_source, operands))
    if op.mnemonic in _DIVISIONS and kind(root.dtype) in Kind.INTEGER:
        is_safe = result.shape == root.shape or fill_of(operands[1])
        guard(is_safe, "it could divide by a zero that an empty result never meets")
    return ops.broadcast_to(result, root.shape)


@rewrites.add(node(Transpose, _WIDE))
def transpose_of_broadcast(root: Value, wide: Value) -> Value:
    """Transpose first."""
    moved = ops.transpose(_aligned_source(wide), op_of(root, Transpose).permutation)
    return ops.broadcast_to(moved, root.shape)


@rewrites.add(node(Slice, _WIDE))
def slice_of_broadcast(root: Value, wide: Value) -> Value:
    """Slice first, unless the axis is a stretched one."""
    op, source = op_of(root, Slice), _aligned_source(wide)
    part = source if source.shape[op.axis] == 1 else ops.apply(op, source)
    return ops.broadcast_to(part, root.shape)


@rewrites.add(node(Reshape, _WIDE))
def reshape_of_broadcast(root: Value, wide: Value) -> Value:
    """Reshape first, if there is one element or only axes of size 1 come and go."""
    if (source := _source(wide)).size == 1:
        return ops.broadcast_to(ops.reshape(source, []), root.shape)
    axes = [axis for axis, size in enumerate(wide.shape) if size != 1]
    long_sizes = [size for size in root.shape if size != 1]
    guard([wide.shape[axis] for axis in axes] == long_sizes, "it merges or splits axes")
    aligned = (1,) * (wide.rank - source.rank) + source.shape
    sizes = (aligned[axis] for axis in axes)
    shape = [1 if size == 1 else next(sizes) for size in root.shape]
    return ops.broadcast_to(ops.reshape(source, shape), root.shape)


@rewrites.add(node(Attention))
def broadcast_attention_bias(root: Value) -> Value:
    """Attention broadcasts its bias and its other optional operands by itself."""
    query, key, value, *optional = operands_of(root)
    guard(any(map(_is_plain_broadcast, optional)), "no operand is a broadcast")
    result = ops.apply(op_of(root, Attention), query, key, value, *map(_source, optional))
    return ops.broadcast_to(result, root.shape)
