"""Rules for matrix products and attention."""

from __future__ import annotations

from ferrule.ir import FLOAT32, Shape
from ferrule.ops.products import MatMul
from ferrule.ops.transformer import Attention
from ferrule.targets.cpu.context import CpuLowering
from ferrule.targets.cpu.elementwise import Epilogue
from ferrule.targets.cpu.weights import Arrangement
from ferrule.targets.fusion import Group
from ferrule.targets.views import View


def _batched(view: View, batch: Shape, rank: int = 2) -> View:
    """`view` with the axes before its last `rank` broadcast to `batch`."""
    return view.broadcast_to((*batch, *view.shape[-rank:]))


def matmul(cpu: CpuLowering, _: MatMul, group: Group) -> View:
    """Where one right matrix serves several of the left's, those count as one with more rows."""
    assert group.leader is not None
    (left, right), shape = group.leader.inputs, group.leader.output.shape
    batch = shape[:-2]
    if left.dtype != FLOAT32:
        result = cpu.allocate(left.dtype, shape)
        operands = [cpu.view(left), cpu.dense_rows(cpu.view(right))]
        cpu.call("plain_matmul", [result], [_batched(view, batch) for view in operands])
        return result
    groups = (1,) * (len(shape) - right.rank) + right.shape[:-2]
    while groups and groups[-1] == 1:
        groups = groups[:-1]
    panels = cpu.packed(right, Arrangement.reshaping((*groups, 1, *right.shape[-2:])))
    rows = _batched(cpu.dense_rows(cpu.view(left)), batch)
    epilogue = Epilogue(cpu, group, range(len(shape)))
    operands = [rows, _batched(panels, batch[: len(groups)], 3), *epilogue.operands]
    cpu.call("matmul", [epilogue.result], operands, **epilogue.attributes)
    return epilogue.result


def attention(cpu: CpuLowering, op: Attention, group: Group) -> View:
    """The result lies in memory as the query does, so that merging the heads again is free."""
    shape, (query, key, value, *biases) = group.last.output.shape, map(cpu.view, group.last.inputs)
    batch, queries, keys = shape[:-2], shape[-2], key.shape[-2]
    operands = [_batched(view, batch) for view in (cpu.dense_rows(query), key, value)]
    for bias in biases:
        rows = cpu.dense_rows(bias.broadcast_to((*bias.shape[:-1], keys)))
        operands.append(rows.broadcast_to((*batch, queries, keys)))
    order = sorted(operands[0].order(), key=lambda axis: axis == len(shape) - 1)
    result = cpu.allocate(FLOAT32, shape, order)
    flags = {"zero_masked": op.zero_rows == "masked", "zero_nan": op.zero_rows == "nan"}
    cpu.call("attention", [result], operands, (), scale=op.scale, **flags)
    return result
