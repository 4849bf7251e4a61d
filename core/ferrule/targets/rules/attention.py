"""The rule for attention."""

from __future__ import annotations

from ferrule.ir import Node, Shape
from ferrule.ops.nn.attention import Attention
from ferrule.targets.fusion import Group
from ferrule.targets.rules.context import RuleLowering
from ferrule.targets.views import View


def batched(view: View, batch: Shape, rank: int = 2) -> View:
    """`view` with the axes before its last `rank` broadcast to `batch`."""
    return view.broadcast_to((*batch, *view.shape[-rank:]))


def attention_views(target: RuleLowering, node: Node) -> tuple[View, list[View]]:
    """A new result, and the operands with its leading axes.

    It lies in memory as the query does, so that merging the heads again is free.
    """
    shape, (query, key, value, *biases) = node.output.shape, map(target.view, node.inputs)
    batch, queries, keys = shape[:-2], shape[-2], key.shape[-2]
    operands = [batched(view, batch) for view in (target.dense_rows(query), key, value)]
    for bias in biases:
        rows = target.dense_rows(bias.broadcast_to((*bias.shape[:-1], keys)))
        operands.append(rows.broadcast_to((*batch, queries, keys)))
    order = sorted(operands[0].order(), key=lambda axis: axis == len(shape) - 1)
    return target.allocate(target.stored_type(node.output), shape, order), operands


def attention(target: RuleLowering, op: Attention, group: Group, **attributes: object) -> View:
    """One kernel."""
    result, operands = attention_views(target, group.last)
    attributes |= {"scale": op.scale, "zero_rows": op.zero_rows}
    target.call("attention", [result], operands, (), **attributes)
    return result
