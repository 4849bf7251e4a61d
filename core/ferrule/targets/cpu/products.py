"""The rules for matrix products."""

from __future__ import annotations

from ferrule.ir import FLOAT32, FLOAT64, Shape, Value
from ferrule.ops.linalg.products import MatMul
from ferrule.targets.cpu.context import CpuLowering
from ferrule.targets.cpu.epilogue import CpuEpilogue
from ferrule.targets.cpu.experts import choice_of
from ferrule.targets.fusion import Group
from ferrule.targets.rules.attention import batched
from ferrule.targets.views import View
from ferrule.targets.weight_layout import WeightLayout


def matmul(cpu: CpuLowering, _op: MatMul, group: Group) -> View:
    """On the driver for floats, and by a plain loop for integers."""
    assert group.leader is not None
    (left, right, *_), shape = group.leader.inputs, group.leader.output.shape
    if left.dtype not in (FLOAT32, FLOAT64):
        result = cpu.allocate(left.dtype, shape)
        operands = [cpu.view(left), cpu.dense_rows(cpu.view(right))]
        cpu.call("plain_matmul", [result], [batched(view, shape[:-2]) for view in operands])
        return result
    choice = [cpu.dense(cpu.view(indices)) for indices in choice_of(group.leader)]
    stack = WeightLayout.reshaping((*right.shape[:-2], 1, *right.shape[-2:]))
    matrix = cpu.right_matrix(group.leader, stack if choice else as_matrices(right, shape))
    rows = batched(cpu.dense_rows(cpu.view(left)), shape[:-2])
    epilogue = CpuEpilogue(cpu, group, range(len(shape)))
    operands = [rows, *matrix.operands, *choice]
    return epilogue.call(
        "matmul",
        operands,
        (),
        chooses=bool(choice),
        doubles=left.dtype == FLOAT64,
        **matrix.attributes,
    )


def as_matrices(right: Value, result: Shape) -> WeightLayout:
    """Where one right matrix serves several of the left's, those count as one with more rows."""
    batch = (1,) * (len(result) - right.rank) + right.shape[:-2]
    while batch and batch[-1] == 1:
        batch = batch[:-1]
    return WeightLayout.reshaping((*batch, 1, *right.shape[-2:]))
