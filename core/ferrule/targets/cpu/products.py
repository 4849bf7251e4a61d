"""The rule for matrix products."""

from __future__ import annotations

from ferrule.ir import FLOAT32, dims
from ferrule.ops.products import MatMul
from ferrule.targets.arrangement import Arrangement
from ferrule.targets.cpu.context import CpuLowering
from ferrule.targets.cpu.epilogue import CpuEpilogue
from ferrule.targets.fusion import Group
from ferrule.targets.rules.attention import batched
from ferrule.targets.views import View


def matmul(cpu: CpuLowering, _: MatMul, group: Group) -> View:
    """Where one right matrix serves several of the left's, those count as one with more rows."""
    assert group.leader is not None
    (left, right), shape = group.leader.inputs, group.leader.output.shape
    batch = shape[:-2]
    if left.dtype != FLOAT32:
        result = cpu.allocate(left.dtype, shape)
        operands = [cpu.view(left), cpu.dense_rows(cpu.view(right))]
        cpu.call("plain_matmul", [result], [batched(view, batch) for view in operands])
        return result
    groups = (1,) * (len(shape) - right.rank) + right.shape[:-2]
    while groups and groups[-1] == 1:
        groups = groups[:-1]
    arrangement = Arrangement.reshaping((*groups, 1, *right.shape[-2:]))
    # A recurrent layer's rows are its batch, which is likely to be small if it is free.
    is_recurrent = cpu.loops > 0 and not batch and not isinstance(shape[0], int)
    paired = None if is_recurrent else cpu.paired(right, arrangement, dims.product(shape[:-1]))
    panels = paired or cpu.packed(right, arrangement)
    rows = batched(cpu.dense_rows(cpu.view(left)), batch)
    epilogue = CpuEpilogue(cpu, group, range(len(shape)))
    operands = [rows, batched(panels, batch[: len(groups)], 3), *epilogue.operands]
    methods = {"paired": paired is not None, "tiles": cpu.has_tiles}
    cpu.call("matmul", [epilogue.result], operands, (), **methods, **epilogue.attributes)
    return epilogue.result
