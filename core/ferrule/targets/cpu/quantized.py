"""The rule for products of floats with weights that stay quantised."""

from __future__ import annotations

import numpy as np

from ferrule import _native, ops
from ferrule.ir import FLOAT32, Dim, Node, Value, dims
from ferrule.ops.basic.movement import concrete
from ferrule.ops.quantization.packed import PackedMatMul
from ferrule.targets.cpu.context import CpuLowering
from ferrule.targets.cpu.epilogue import CpuEpilogue
from ferrule.targets.fusion import Group
from ferrule.targets.views import View
from ferrule.targets.weight_layout import WeightLayout

_WORD_BITS = 32


def has_kernel(node: Node) -> bool:
    """Whether it is a packed product whose weights are constant, in blocks of whole words."""
    op = node.op
    if not isinstance(op, PackedMatMul):
        return False
    x, *weights = node.inputs
    depth, per_word = x.shape[-1], _WORD_BITS // op.bits
    is_aligned = op.block % per_word == 0 or dims.less_equal(depth, op.block) == 1
    return is_aligned and all(item.is_constant and item.size != 0 for item in weights)


def matmul(cpu: CpuLowering, op: PackedMatMul, group: Group) -> View:
    """The weights stay as small as they are, and their parameters become float32."""
    assert group.leader is not None
    x, weights, *parameters = group.leader.inputs
    scales, zeros = (_by_blocks(cpu, item, weights.shape[0]) for item in parameters)
    rows = cpu.dense_rows(cpu.view(x))
    return CpuEpilogue(cpu, group, range(x.rank)).call(
        "packed_matmul",
        [rows],
        weights=cpu.constants.words(weights),
        scales=scales,
        zeros=zeros,
        bits=op.bits,
        block=op.block,
    )


def _by_blocks(cpu: CpuLowering, parameter: Value, columns: Dim) -> _native.Weights:
    """`[1, blocks, columns]`, with one block if that stands for all."""
    shape = concrete([columns, parameter.shape[-1] if parameter.rank else 1])
    if (parameter.dtype, parameter.shape) != (FLOAT32, tuple(shape)):
        array = np.broadcast_to(np.asarray(parameter.constant), shape)
        parameter = ops.constant(array.astype(FLOAT32))
    return cpu.constants.weights(parameter, WeightLayout((1, *shape), (0, 2, 1)))
