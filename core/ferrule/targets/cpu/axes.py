"""Rules for the ops that work along axes: reductions, sorting and normalisation.

Their kernels take `[outer, size, inner]`. An operand is brought to that form in whatever order its
axes have in memory, which takes no copy if it is dense, and the result keeps that order.
"""

from __future__ import annotations

from collections.abc import Sequence

from ferrule.ir import dims
from ferrule.ops.detection import Suppress
from ferrule.ops.normalization import LayerNorm, Softmax
from ferrule.ops.reduction import ArgReduce, Cumulative, Reduce, TopK
from ferrule.targets.cpu.context import CpuLowering
from ferrule.targets.fusion import Group
from ferrule.targets.views import Order, View


def around(cpu: CpuLowering, view: View, order: Order, axes: Sequence[int]) -> View:
    """`view`, dense in `order`, as `[outer, size, inner]`. `axes` are neighbours in that order."""
    arranged = cpu.dense(view.transpose(order))
    first = min(map(order.index, axes))
    parts = (slice(first), slice(first, first + len(axes)), slice(first + len(axes), None))
    return cpu.reshape(arranged, [dims.product(arranged.shape[part]) for part in parts])


def _order_with_neighbours(view: View, axes: Sequence[int]) -> list[int]:
    """The view's own order, but with `axes` moved together to where the last of them is."""
    order = view.order()
    end = 1 + max(map(order.index, [axis for axis in axes if view.shape[axis] != 1] or axes))
    return sorted(
        order, key=lambda axis: 0 if axis in axes else -1 if order.index(axis) < end else 1
    )


def _along(
    cpu: CpuLowering, kernel: str, group: Group, axes: Sequence[int], **attributes: object
) -> list[View]:
    x = cpu.view(group.last.inputs[0])
    order = _order_with_neighbours(x, axes)
    results = [cpu.allocate(value.dtype, value.shape, order) for value in group.last.outputs]
    cpu.call(
        kernel,
        [around(cpu, result, order, axes) for result in results],
        [around(cpu, x, order, axes)],
        (),
        **attributes,
    )
    return results


def reduce(cpu: CpuLowering, op: Reduce, group: Group) -> list[View]:
    """Over several axes at once."""
    return _along(cpu, "reduce", group, op.axes, reduction=op.reduction)


def scan(cpu: CpuLowering, op: ArgReduce | Cumulative, group: Group) -> list[View]:
    """The ops that go through an axis in order."""
    return _along(cpu, op.name, group, [op.axis], reduction=op.reduction)


def top_k(cpu: CpuLowering, op: TopK, group: Group) -> list[View]:
    """The kernel takes `k` from its results' shape."""
    return _along(cpu, "top_k", group, [op.axis], largest=op.largest)


def _by_rows(cpu: CpuLowering, kernel: str, group: Group, axis: int, **attributes: object) -> View:
    x, *vectors = map(cpu.view, group.last.inputs)
    order = sorted(x.order(), key=lambda other: other == axis)
    result = cpu.allocate(x.dtype, x.shape, order)
    rows, source = (around(cpu, view, order, [axis]) for view in (result, x))
    cpu.call(kernel, [rows], [source, *map(cpu.dense, vectors)], (), **attributes)
    return result


def softmax(cpu: CpuLowering, op: Softmax, group: Group) -> View:
    """The axis is made the innermost."""
    return _by_rows(cpu, "softmax", group, op.axis, log=op.log)


def layer_norm(cpu: CpuLowering, op: LayerNorm, group: Group) -> View:
    """Likewise."""
    return _by_rows(
        cpu, "layer_norm", group, group.last.output.rank - 1, epsilon=op.epsilon, center=op.center
    )


def suppress(cpu: CpuLowering, _: Suppress, group: Group) -> View:
    """Non-maximum suppression."""
    result = cpu.allocate(group.last.output.dtype, group.last.output.shape)
    cpu.call("suppress", [result], [cpu.dense(cpu.view(value)) for value in group.last.inputs])
    return result
