"""Rules for the ops that write, pad or index tensors without arithmetic."""

from __future__ import annotations

from collections.abc import Sequence

from ferrule.ir import INT64, Dim, DType, dims
from ferrule.ops.basic.movement import Pad
from ferrule.ops.tensor.creation import Iota, Random
from ferrule.ops.tensor.indexing import Gather, Scatter, WrapIndex
from ferrule.targets.fusion import Group
from ferrule.targets.rules.axes import around
from ferrule.targets.rules.context import RuleLowering
from ferrule.targets.views import Order, View


def iota(target: RuleLowering, op: Iota, _: Group) -> View:
    """The numbers from 0."""
    result = target.allocate(INT64, (op.size,))
    target.call("integers", [result], ramp=True)
    return result


def random(target: RuleLowering, op: Random, _: Group) -> View:
    """The model's seed outranks the op's."""
    result = target.allocate(op.dtype, op.shape)
    seed = op.seed if target.seed is None else target.seed
    target.call(
        "random", [result], normal=op.distribution == "normal", seed=-1 if seed is None else seed
    )
    return result


def pad(target: RuleLowering, op: Pad, group: Group) -> View:
    """See `padded`."""
    x, fill = map(target.view, group.last.inputs)
    return padded(
        target, x, op.before, op.after, fill, x.order(), target.stored_type(group.last.output)
    )


def padded(
    target: RuleLowering,
    x: View,
    before: Sequence[Dim],
    after: Sequence[Dim],
    fill: View,
    order: Order,
    dtype: DType,
) -> View:
    """A new `dtype` tensor in this memory `order`, with `x` inside. Nothing is written twice."""
    result = inside = target.allocate(
        dtype, tuple(map(sum, zip(before, x.shape, after, strict=True))), order
    )
    for axis in order:
        for start, width in ((0, before[axis]), (before[axis] + x.shape[axis], after[axis])):
            if width != 0:
                border = inside.slice(axis, start, width)
                target.copy_into(border, fill.broadcast_to(border.shape))
        inside = inside.slice(axis, before[axis], x.shape[axis])
    target.copy_into(inside, x)
    return result


def gather(target: RuleLowering, op: Gather, group: Group) -> View:
    """The result keeps the source's memory order, with the indices' axes in place of one."""
    value, (x, indices) = group.last.output, map(target.view, group.last.inputs)
    order, count = x.order(), dims.product(indices.shape)
    source = around(target, x, order, [op.axis])
    moved = order_after_gathering(order, op.axis, indices.rank)
    result = target.allocate(value.dtype, value.shape, moved)
    rows = target.reshape(result.transpose(moved), (source.shape[0], count, source.shape[2]))
    target.call("gather", [rows], [source, target.dense(indices)])
    return result


def order_after_gathering(order: Order, axis: int, rank: int) -> list[int]:
    """A memory order with `rank` axes in the place of one."""
    return [
        new
        for old in order
        for new in (range(old, old + rank) if old == axis else [old + (rank - 1) * (old > axis)])
    ]


def wrap_index(target: RuleLowering, op: WrapIndex, group: Group) -> View:
    """Checks every index."""
    indices = target.dense(target.view(group.last.inputs[0]))
    result = target.allocate(INT64, indices.shape)
    target.call("wrap_index", [result], [indices], [op.size], from_end=op.from_end)
    return result


def scatter(target: RuleLowering, op: Scatter, group: Group) -> View:
    """An update in place. The operands come first, since they may be views of what is updated."""
    x, indices, updates = map(target.view, group.last.inputs)
    operands = [target.dense(indices), target.dense(updates)]
    result = target.updatable(x)
    rows = target.reshape(result, (x.shape[0], dims.product(x.shape[1:])))
    target.call("scatter", [rows], operands, combine=op.combine)
    return result
