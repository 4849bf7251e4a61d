"""The rule for attention."""

from __future__ import annotations

from ferrule.ir import FLOAT32, Shape
from ferrule.ops.nn.attention import Attention
from ferrule.targets.fusion import Group
from ferrule.targets.rules.context import RuleLowering
from ferrule.targets.views import View


def batched(view: View, batch: Shape, rank: int = 2) -> View:
    """`view` with the axes before its last `rank` broadcast to `batch`."""
    return view.broadcast_to((*batch, *view.shape[-rank:]))


def attention(target: RuleLowering, op: Attention, group: Group) -> View:
    """The result lies in memory as the query does, so that merging the heads again is free."""
    shape, (query, key, value, *biases) = (
        group.last.output.shape,
        map(target.view, group.last.inputs),
    )
    batch, queries, keys = shape[:-2], shape[-2], key.shape[-2]
    operands = [batched(view, batch) for view in (target.dense_rows(query), key, value)]
    for bias in biases:
        rows = target.dense_rows(bias.broadcast_to((*bias.shape[:-1], keys)))
        operands.append(rows.broadcast_to((*batch, queries, keys)))
    order = sorted(operands[0].order(), key=lambda axis: axis == len(shape) - 1)
    result = target.allocate(FLOAT32, shape, order)
    target.call("attention", [result], operands, (), scale=op.scale, zero_rows=op.zero_rows)
    return result
