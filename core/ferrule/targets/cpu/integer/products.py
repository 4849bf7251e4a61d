"""The rule for matrix products of codes."""

from __future__ import annotations

from ferrule.ops.integer import IntegerMatMul
from ferrule.targets.arrangement import Arrangement
from ferrule.targets.cpu.context import CpuLowering
from ferrule.targets.cpu.integer.chains import Chain
from ferrule.targets.cpu.integer.panels import right_side
from ferrule.targets.fusion import Group
from ferrule.targets.rules.attention import batched
from ferrule.targets.views import View


def matmul(cpu: CpuLowering, _: IntegerMatMul, group: Group) -> View:
    """Where one right matrix serves several of the left's, those count as one with more rows."""
    assert group.leader is not None
    (left, right, left_zero, right_zero), shape = group.leader.inputs, group.leader.output.shape
    groups = (1,) * (len(shape) - right.rank) + right.shape[:-2]
    while groups and groups[-1] == 1:
        groups = groups[:-1]
    arrangement = Arrangement.reshaping((*groups, 1, *right.shape[-2:]))
    panels, attributes = right_side(cpu, right, right_zero, arrangement)
    group_axes, row_axes = range(len(groups)), range(len(shape) - 1)
    operands = [
        batched(cpu.dense_rows(cpu.view(left)), shape[:-2]),
        batched(panels, shape[: len(groups)]),
        cpu.view(left_zero).broadcast_to((*shape[:-1], 1)).transpose(row_axes),
        cpu.view(right_zero).broadcast_to(shape).transpose([*group_axes, len(shape) - 1]),
    ]
    return Chain(group).call(cpu, "integer_matmul", range(len(shape)), operands, (), **attributes)
