"""Rules for pooling and its transpose, whose kernels want and leave their channels last."""

from __future__ import annotations

from ferrule.ir import Shape
from ferrule.ops.nn.convolution import Conv, OverlapAdd
from ferrule.ops.nn.pooling import Pool
from ferrule.targets.fusion import Group
from ferrule.targets.rules.context import RuleLowering
from ferrule.targets.views import View, channels_last


def is_depthwise(op: Conv, weights: Shape) -> bool:
    """Whether each channel has one filter of its own."""
    return op.groups > 1 and weights[:2] == (op.groups, 1)


def _channels_last_call(
    target: RuleLowering,
    op: Pool | OverlapAdd,
    group: Group,
    source: View,
    parameters: Shape,
    result: View | None = None,
    **attributes: object,
) -> View:
    value = group.last.output
    order = channels_last(value.rank)
    result = result or target.allocate(target.stored_type(value), value.shape, order)
    target.call(
        op.name,
        [result.transpose(order)],
        [target.dense_rows(source)],
        parameters,
        strides=op.strides,
        dilations=op.dilations,
        **attributes,
    )
    return result


def pool(target: RuleLowering, op: Pool, group: Group, result: View | None = None) -> View:
    """Padding is never written out. A `result` must have its channels last."""
    x = target.view(group.last.inputs[0])
    return _channels_last_call(
        target,
        op,
        group,
        x.transpose(channels_last(x.rank)),
        (*op.kernel, *op.before),
        result,
        reduction=op.reduction,
    )


def overlap_add(target: RuleLowering, op: OverlapAdd, group: Group) -> View:
    """See `as_windows`."""
    source = as_windows(op, target.view(group.last.inputs[0]))
    return _channels_last_call(target, op, group, source, op.before)


def as_windows(op: OverlapAdd, x: View) -> View:
    """The order that the kernel takes is the one in which a transposed convolution's product is."""
    rank = len(op.strides)
    return x.transpose([0, *range(2 + rank, x.rank), *range(2, 2 + rank), 1])
