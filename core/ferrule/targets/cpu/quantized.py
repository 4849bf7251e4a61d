"""The rule for products of floats with weights that stay quantised."""

from __future__ import annotations

import numpy as np

from ferrule import _native, ops
from ferrule.ir import FLOAT32, Kind, Node, Value, kind
from ferrule.ops.basic.movement import concrete
from ferrule.ops.quantization.packed import PackedMatMul
from ferrule.targets.cpu.context import CpuLowering
from ferrule.targets.cpu.epilogue import CpuEpilogue
from ferrule.targets.cpu.experts import choice_of
from ferrule.targets.fusion import Group
from ferrule.targets.views import View
from ferrule.targets.weight_layout import WeightLayout

WORD_BYTES = 4


def has_kernel(node: Node) -> bool:
    """Whether it is a packed product whose weights are constant, in blocks of whole words."""
    if not isinstance(node.op, PackedMatMul):
        return False
    x, *weights = node.inputs[:4]
    is_plain = weights[0].rank == 2 and all(item.is_constant and item.size != 0 for item in weights)
    return bool(choice_of(node)) or (is_plain and node.op.has_whole_words(x.shape[-1]))


def matmul(cpu: CpuLowering, op: PackedMatMul, group: Group) -> View:
    """The weights stay as small as they are, and their parameters become floats."""
    assert group.leader is not None
    product, attributes = group.leader, dict[str, object]()
    x, weights, scales, zeros = product.inputs[:4]
    if zeros.size == 1 and kind(zeros.dtype) in Kind.INTEGER:
        attributes["zero"] = np.asarray(zeros.constant).item()
    else:
        attributes["zeros"] = by_blocks(cpu, product, zeros)[1]
    choice = [cpu.dense(cpu.view(indices)) for indices in choice_of(product)]
    return CpuEpilogue(cpu, group, range(x.rank)).call(
        "packed_matmul",
        [cpu.dense_rows(cpu.view(x)), *choice],
        (),
        weights=cpu.constants.words(weights),
        scales=by_blocks(cpu, product, scales)[1],
        bits=op.bits,
        block=op.block,
        rounds=op.rounds,
        chooses=bool(choice),
        **attributes,
    )


def is_packed_as_it_is(product: Node, operand: Value) -> bool:
    """Whether the kernel's copy of an operand has just its elements, and can stand for it."""
    codes = product.inputs[1]
    is_whole = operand.shape[:-1] == codes.shape[:-1] and kind(operand.dtype) is Kind.FLOAT
    return operand is codes or (is_whole and operand in product.inputs[2:4])


def by_blocks(cpu: CpuLowering, product: Node, parameter: Value) -> tuple[Value, _native.Weights]:
    """As it is held, and as `[matrices..., 1, blocks or 1, columns]`."""
    *matrices, columns, _ = product.inputs[1].shape
    shape = (*matrices, 1, columns, parameter.shape[-1] if parameter.rank else 1)
    if not is_packed_as_it_is(product, parameter):
        array = np.broadcast_to(np.asarray(parameter.constant), concrete([*matrices, *shape[-2:]]))
        parameter = ops.constant(array.astype(FLOAT32))
    held, rank = cpu.precision.weights.exactly_narrowed(parameter), len(shape)
    layout = WeightLayout(shape, (*range(rank - 2), rank - 1, rank - 2))
    return held, cpu.constants.weights(held, layout)
