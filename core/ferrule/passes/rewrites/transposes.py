"""Clearing away the transposes around the convolutions of a model whose channels come last.

They cost nothing to run, but they stand between a convolution and what could join it: the padding
before it, and the scales, biases, residuals and activations after it. Moved outwards, the one after
a convolution meets the one before the next, and the two cancel.
"""

from __future__ import annotations

import numpy as np

from ferrule import ops
from ferrule.ir import Op, Value
from ferrule.ops.basic.casting import Cast
from ferrule.ops.basic.elementwise import Elementwise, Where
from ferrule.ops.basic.functions import FUNCTIONS
from ferrule.ops.basic.movement import Pad, Transpose
from ferrule.ops.nn.convolution import Conv
from ferrule.ops.quantization.integer import IntegerConv
from ferrule.ops.quantization.linear import Dequantize
from ferrule.passes.patterns import capture, node
from ferrule.passes.rewriter import Rewrites, guard
from ferrule.passes.rewrites.queries import (
    array_of,
    is_from,
    op_of,
    operands_of,
    order_with_channels_first,
)

rewrites = Rewrites()

_TAKE_AN_EPILOGUE = (Conv, IntegerConv, Elementwise, Cast, Where, Dequantize)


def _moves_channels_last(value: Value) -> bool:
    if value.rank < 3 or not is_from(value, Transpose):
        return False
    return op_of(value, Transpose).permutation == (0, *range(2, value.rank), 1)


def _with_channels_first(operand: Value, rank: int) -> Value:
    if operand.rank == rank and _moves_channels_last(operand):
        return operands_of(operand)[0]
    if operand.rank == 0:
        return operand
    if not operand.is_constant:
        return ops.move_axis(ops.unsqueeze(operand, range(rank - operand.rank)), -1, 1)
    aligned = np.expand_dims(array_of(operand), tuple(range(rank - operand.rank)))
    return ops.constant(np.moveaxis(aligned, -1, 1), name=operand.name)


@rewrites.add(node((*FUNCTIONS, Cast, Where, Dequantize), reading=Transpose))
def elementwise_of_transpose(root: Value) -> Value:
    """Compute before the channels are moved last. Moving those of other operands is a view."""
    operands = operands_of(root)
    moved = [x for x in operands if x.rank == root.rank and _moves_channels_last(x)]
    guard(moved, "no operand has its channels moved last")
    can_join = any(is_from(operands_of(x)[0], op) for x in moved for op in _TAKE_AN_EPILOGUE)
    guard(can_join, "there is nothing for it to join")
    op = op_of(root, Op)
    guard(not isinstance(op, Dequantize) or op.block == 1, "its blocks lie along an axis")
    result = ops.apply(op, *(_with_channels_first(x, root.rank) for x in operands))
    return ops.move_axis(result, 1, -1)


@rewrites.add(node(Transpose, node(Pad, capture("x"), capture("fill"), name="padded")))
def transpose_of_pad(root: Value, padded: Value, x: Value, fill: Value) -> Value:
    """Pad after the channels are moved first."""
    order, pad = order_with_channels_first(root), op_of(padded, Pad)
    before, after = (tuple(widths[axis] for axis in order) for widths in (pad.before, pad.after))
    return ops.apply(Pad(before, after), ops.transpose(x, order), fill)
