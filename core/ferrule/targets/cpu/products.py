"""The rules for matrix products and attention."""

from __future__ import annotations

from ferrule.ir import FLOAT32, Shape, Value
from ferrule.ops.linalg.products import MatMul
from ferrule.ops.nn.attention import Attention
from ferrule.targets.cpu.context import CpuLowering
from ferrule.targets.cpu.epilogue import CpuEpilogue
from ferrule.targets.cpu.experts import choice_of
from ferrule.targets.fusion import Group
from ferrule.targets.rules import attention as shared
from ferrule.targets.rules.attention import batched
from ferrule.targets.views import View
from ferrule.targets.weight_layout import WeightLayout


def matmul(cpu: CpuLowering, _op: MatMul, group: Group) -> View:
    """On the driver in float32, and by a plain loop in other types."""
    assert group.leader is not None
    (left, right, *_), shape = group.leader.inputs, group.leader.output.shape
    if left.dtype != FLOAT32:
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
    return epilogue.call("matmul", operands, (), chooses=bool(choice), **matrix.attributes)


def attention(cpu: CpuLowering, op: Attention, group: Group) -> View:
    """Its tensors are stored in float32, whatever it multiplies in."""
    return shared.attention(cpu, op, group, rounds=cpu.precision.rounds(group.last))


def as_matrices(right: Value, result: Shape) -> WeightLayout:
    """Where one right matrix serves several of the left's, those count as one with more rows."""
    batch = (1,) * (len(result) - right.rank) + right.shape[:-2]
    while batch and batch[-1] == 1:
        batch = batch[:-1]
    return WeightLayout.reshaping((*batch, 1, *right.shape[-2:]))
