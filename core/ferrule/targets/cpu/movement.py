"""Rules for the ops that write, join or index tensors without arithmetic."""

from __future__ import annotations

from collections.abc import Sequence

from ferrule.ir import INT64, Dim, dims
from ferrule.ops.creation import Iota, Random
from ferrule.ops.indexing import Gather, Scatter, WrapIndex
from ferrule.ops.movement import Concat, Pad
from ferrule.targets.cpu.axes import around
from ferrule.targets.cpu.context import CpuLowering
from ferrule.targets.fusion import Group
from ferrule.targets.views import Order, View, shared_order


def iota(cpu: CpuLowering, op: Iota, _: Group) -> View:
    """The numbers from 0."""
    result = cpu.allocate(INT64, (op.size,))
    cpu.call("integers", [result], ramp=True)
    return result


def random(cpu: CpuLowering, op: Random, _: Group) -> View:
    """The model's seed outranks the op's."""
    result = cpu.allocate(op.dtype, op.shape)
    seed = op.seed if cpu.options.seed is None else cpu.options.seed
    cpu.call(
        "random", [result], normal=op.distribution == "normal", seed=-1 if seed is None else seed
    )
    return result


def concat(cpu: CpuLowering, op: Concat, group: Group) -> View:
    """Each part is copied into its slice."""
    value, parts = group.last.output, [cpu.view(part) for part in group.last.inputs]
    result = cpu.allocate(value.dtype, value.shape, shared_order(parts))
    start: Dim = 0
    for part in parts:
        cpu.copy_into(result.slice(op.axis, start, part.shape[op.axis]), part)
        start = start + part.shape[op.axis]
    return result


def pad(cpu: CpuLowering, op: Pad, group: Group) -> View:
    """See `padded`."""
    x, fill = map(cpu.view, group.last.inputs)
    return padded(cpu, x, op.before, op.after, fill, x.order())


def padded(
    cpu: CpuLowering, x: View, before: Sequence[Dim], after: Sequence[Dim], fill: View, order: Order
) -> View:
    """A new tensor in this memory `order`, with `x` inside. Each element is written once."""
    result = inside = cpu.allocate(
        x.dtype, tuple(map(sum, zip(before, x.shape, after, strict=True))), order
    )
    for axis in order:
        for start, width in ((0, before[axis]), (before[axis] + x.shape[axis], after[axis])):
            if width != 0:
                border = inside.slice(axis, start, width)
                cpu.copy_into(border, fill.broadcast_to(border.shape))
        inside = inside.slice(axis, before[axis], x.shape[axis])
    cpu.copy_into(inside, x)
    return result


def gather(cpu: CpuLowering, op: Gather, group: Group) -> View:
    """The result keeps the source's memory order, with the indices' axes in place of one."""
    value, (x, indices) = group.last.output, map(cpu.view, group.last.inputs)
    order, count = x.order(), dims.product(indices.shape)
    source = around(cpu, x, order, [op.axis])
    moved = [
        new
        for axis in order
        for new in (
            range(axis, axis + indices.rank)
            if axis == op.axis
            else [axis + (indices.rank - 1) * (axis > op.axis)]
        )
    ]
    result = cpu.allocate(value.dtype, value.shape, moved)
    rows = cpu.reshape(result.transpose(moved), (source.shape[0], count, source.shape[2]))
    cpu.call("gather", [rows], [source, cpu.dense(indices)])
    return result


def wrap_index(cpu: CpuLowering, op: WrapIndex, group: Group) -> View:
    """Checks every index."""
    indices = cpu.dense(cpu.view(group.last.inputs[0]))
    result = cpu.allocate(INT64, indices.shape)
    cpu.call("wrap_index", [result], [indices], [op.size], from_end=op.from_end)
    return result


def scatter(cpu: CpuLowering, op: Scatter, group: Group) -> View:
    """A copy, which is then updated in place."""
    x, indices, updates = map(cpu.view, group.last.inputs)
    result = cpu.allocate(x.dtype, x.shape)
    cpu.copy_into(result, x)
    rows = cpu.reshape(result, (x.shape[0], dims.product(x.shape[1:])))
    cpu.call("scatter", [rows], [cpu.dense(indices), cpu.dense(updates)], combine=op.combine)
    return result
