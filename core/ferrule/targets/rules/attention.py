"""The operands of attention, as every target's kernel takes them."""

from __future__ import annotations

from ferrule.ir import Node, Shape
from ferrule.ops.nn.attention import PER_QUERY, Attention
from ferrule.targets.rules.context import RuleLowering
from ferrule.targets.views import View


def batched(view: View, batch: Shape, rank: int = 2) -> View:
    """`view` with the axes before its last `rank` broadcast to `batch`."""
    return view.broadcast_to((*batch, *view.shape[-rank:]))


def attention_views(target: RuleLowering, node: Node) -> tuple[View, list[View]]:
    """A new result, and the operands with its leading axes.

    It lies in memory as the query does, so that merging the heads again is free.
    """
    assert isinstance(node.op, Attention)
    shape, (query, key, value, *optional) = node.output.shape, map(target.view, node.inputs)
    batch, queries, keys = shape[:-2], shape[-2], key.shape[-2]
    operands = [batched(view, batch) for view in (target.dense_rows(query), key, value)]
    for name, view in node.op.named(optional).items():
        columns = 1 if name in PER_QUERY else keys
        rows = target.dense_rows(view.broadcast_to((*view.shape[:-1], columns)))
        operands.append(rows.broadcast_to((*batch, queries, columns)))
    order = sorted(operands[0].order(), key=lambda axis: axis == len(shape) - 1)
    return target.allocate(target.stored_type(node.output), shape, order), operands
