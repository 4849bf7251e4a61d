"""The rule for products with weights that stay compressed."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ferrule import ops
from ferrule.ir import FLOAT32, Array, Dim, DType, Node, Shape, Value, dims
from ferrule.ops.movement import concrete
from ferrule.ops.packed import PackedMatMul
from ferrule.targets.arrangement import Arrangement
from ferrule.targets.cpu.context import CpuLowering
from ferrule.targets.cpu.epilogue import CpuEpilogue
from ferrule.targets.fusion import Group
from ferrule.targets.views import View

_WORD = np.dtype("<u4")


@dataclass(frozen=True)
class _Words:
    """An encoding of bytes `[columns, size]` as words `[panels, words, width]`."""

    width: int

    def encode(self, array: Array, _: int) -> Array:
        columns, size = array.shape
        whole = np.pad(array, [(0, -columns % self.width), (0, -size % _WORD.itemsize)])
        words = np.ascontiguousarray(whole).view(_WORD)
        return words.reshape(-1, self.width, words.shape[1]).swapaxes(1, 2)

    def decode(self, stored: Array, shape: Shape, dtype: DType) -> Array:
        (columns, size), words = concrete(shape), stored.shape[1]
        rows = np.ascontiguousarray(stored.swapaxes(1, 2)).reshape(-1, words)
        return rows.view(dtype)[:columns, :size].copy()


def has_kernel(node: Node) -> bool:
    """Whether it is a packed product whose weights are constant, in blocks of whole words."""
    op = node.op
    if not isinstance(op, PackedMatMul):
        return False
    x, *weights = node.inputs
    depth, per_word = x.shape[-1], 8 * _WORD.itemsize // op.bits
    is_aligned = op.block % per_word == 0 or dims.less_equal(depth, op.block) == 1
    return is_aligned and all(item.is_constant and item.size != 0 for item in weights)


def matmul(cpu: CpuLowering, op: PackedMatMul, group: Group) -> View:
    """The codes stay as small as they are, and their parameters become float32."""
    assert group.leader is not None
    x, codes, *parameters = group.leader.inputs
    scales, zeros = (_in_panels(cpu, item, codes.shape[0]) for item in parameters)
    rows, words = cpu.dense_rows(cpu.view(x)), cpu.encoded(codes, _Words(cpu.panel_width))
    epilogue = CpuEpilogue(cpu, group, range(x.rank))
    cpu.call(
        "packed_matmul",
        [epilogue.result],
        [rows, words, *epilogue.operands, scales, zeros],
        bits=op.bits,
        block=op.block,
        **epilogue.attributes,
    )
    return epilogue.result


def _in_panels(cpu: CpuLowering, parameter: Value, columns: Dim) -> View:
    """`[panels, blocks, width]`, with a stride of 0 if one block stands for all.

    The kernel reads whole panels, so even a lone one must have the full width.
    """
    count, blocks = concrete([columns, parameter.shape[-1] if parameter.rank else 1])
    padded = max(count, cpu.panel_width)
    if (parameter.dtype, parameter.shape) != (FLOAT32, (padded, blocks)):
        array = np.zeros((padded, blocks), FLOAT32)
        array[:count] = parameter.constant
        parameter = ops.constant(array)
    view = cpu.packed(parameter, Arrangement((1, padded, blocks), (0, 2, 1)))
    return view.restride(view.shape, (view.strides[0], view.strides[1] if blocks != 1 else 0, 1))
