"""Rules for the ops that work along axes: reductions, sorting and normalisation.

Their kernels take `[outer, size, inner]`. An operand is brought to that form in whatever order its
axes have in memory, which takes no copy if it is dense, and the result keeps that order.
"""

from __future__ import annotations

from collections.abc import Sequence

from ferrule.ir import dims
from ferrule.ops.nn.normalization import LayerNorm, Softmax
from ferrule.ops.tensor.reduction import ArgReduce, Cumulative, Reduce, TopK
from ferrule.ops.vision.detection import Suppress
from ferrule.targets.fusion import Group
from ferrule.targets.rules.context import RuleLowering
from ferrule.targets.views import Order, View


def around(target: RuleLowering, view: View, order: Order, axes: Sequence[int]) -> View:
    """`view`, dense in `order`, as `[outer, size, inner]`. `axes` are neighbours in that order."""
    arranged = target.dense(view.transpose(order))
    first = min(map(order.index, axes))
    parts = (slice(first), slice(first, first + len(axes)), slice(first + len(axes), None))
    return target.reshape(arranged, [dims.product(arranged.shape[part]) for part in parts])


def _order_with_neighbours(view: View, axes: Sequence[int]) -> list[int]:
    """The view's own order, but with `axes` moved together to where the last of them is."""
    order = view.order()
    end = 1 + max(map(order.index, [axis for axis in axes if view.shape[axis] != 1] or axes))
    return sorted(
        order, key=lambda axis: 0 if axis in axes else -1 if order.index(axis) < end else 1
    )


def _along(
    target: RuleLowering, kernel: str, group: Group, axes: Sequence[int], **attributes: object
) -> list[View]:
    x = target.view(group.last.inputs[0])
    order = _order_with_neighbours(x, axes)
    results = [target.allocate(value.dtype, value.shape, order) for value in group.last.outputs]
    target.call(
        kernel,
        [around(target, result, order, axes) for result in results],
        [around(target, x, order, axes)],
        (),
        **attributes,
    )
    return results


def reduce(target: RuleLowering, op: Reduce, group: Group) -> list[View]:
    """Over several axes at once."""
    return _along(target, "reduce", group, op.axes, reduction=op.reduction)


def scan(target: RuleLowering, op: ArgReduce | Cumulative, group: Group) -> list[View]:
    """The ops that go through an axis in order."""
    return _along(target, op.name, group, [op.axis], reduction=op.reduction)


def top_k(target: RuleLowering, op: TopK, group: Group) -> list[View]:
    """The kernel takes `k` from its results' shape."""
    return _along(target, "top_k", group, [op.axis], largest=op.largest)


def _by_rows(
    target: RuleLowering, kernel: str, group: Group, axis: int, **attributes: object
) -> View:
    x, *vectors = map(target.view, group.last.inputs)
    order = sorted(x.order(), key=lambda other: other == axis)
    result = target.allocate(target.stored_type(group.last.output), x.shape, order)
    rows, source = (around(target, view, order, [axis]) for view in (result, x))
    target.call(kernel, [rows], [source, *map(target.dense, vectors)], (), **attributes)
    return result


def softmax(target: RuleLowering, op: Softmax, group: Group) -> View:
    """The axis is made the innermost."""
    return _by_rows(target, "softmax", group, op.axis, log=op.log)


def layer_norm(target: RuleLowering, op: LayerNorm, group: Group) -> View:
    """Likewise."""
    return _by_rows(
        target,
        "layer_norm",
        group,
        group.last.output.rank - 1,
        epsilon=op.epsilon,
        center=op.center,
    )


def suppress(target: RuleLowering, _: Suppress, group: Group) -> View:
    """Non-maximum suppression."""
    result = target.allocate(group.last.output.dtype, group.last.output.shape)
    target.call(
        "suppress", [result], [target.dense(target.view(value)) for value in group.last.inputs]
    )
    return result
