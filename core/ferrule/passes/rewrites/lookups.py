"""Looking rows up in a table where that saves work, and not where it does not."""

from __future__ import annotations

import numpy as np

from ferrule import ops
from ferrule.ir import FLOAT32, FLOAT64, INT64, Kind, Op, Value, dims, kind
from ferrule.ops.basic.casting import Cast
from ferrule.ops.basic.elementwise import Where
from ferrule.ops.basic.movement import Reshape
from ferrule.ops.linalg.products import MatMul
from ferrule.ops.tensor.creation import Iota
from ferrule.ops.tensor.indexing import Gather
from ferrule.passes.patterns import capture, constant, node
from ferrule.passes.rewriter import Rewrites, guard
from ferrule.passes.rewrites.queries import (
    array_of,
    filled,
    is_from,
    op_of,
    operands_of,
    varies_only_along,
)

rewrites = Rewrites()

_SMALL_TABLE = 2**16
"""So many elements take about as long to compute once as a node takes to compile."""


def _counts_up(value: Value) -> bool:
    """Whether it is 0, 1, 2 and so on, along its last axis."""
    if kind(value.dtype) not in Kind.INTEGER or value.shape[-1:] != (value.size,):
        return False
    if value.is_constant:
        return np.array_equal(array_of(value).ravel(), np.arange(array_of(value).size))
    return is_from(operands_of(value)[0] if is_from(value, Reshape) else value, Iota)


_MASK = node("equal", capture("indices"), capture("ramp", _counts_up), name="mask")
_ONE_HOT = node(Cast, _MASK) | node(Where, _MASK, filled(1), filled(0))


@rewrites.add(node(MatMul, _ONE_HOT, constant("weights")))
def one_hot_product(root: Value, mask: Value, indices: Value, ramp: Value, weights: Value) -> Value:
    """A one-hot row picks a row of finite weights. An index that is out of range gives zeros."""
    guard(root.dtype in (FLOAT32, FLOAT64), "it is not in float32 or float64")
    guard(weights.rank == 2 and weights.shape[0] == ramp.size, "the weights are no table for it")
    guard(operands_of(root)[0].shape == mask.shape, "the mask is broadcast")
    guard(indices.shape[-1:] in ((), (1,)), "a row is compared with several indices")
    guard(sum(weights.users.values()) == 1, "the weights are shared, so they would be held twice")
    rows = array_of(weights)
    guard(np.isfinite(rows).all(), "a weight is not finite")
    table = ops.constant(np.pad(rows, [(0, 1), (0, 0)]) + 0.0, name=weights.name)
    chosen = ops.reshape(ops.cast(indices, INT64), root.shape[:-1])
    return ops.gather(table, ops.where((chosen >= 0) & (chosen < len(rows)), chosen, len(rows)), 0)


_ROWS = node(Gather, constant("table"), capture("indices"), name="rows")


@rewrites.add(
    node(("add", "subtract", "multiply", "divide", "maximum"), _ROWS, constant("other"))
    | node(("gelu", "gelu_tanh", "sigmoid", "tanh"), _ROWS)
)
def function_into_table(
    root: Value, rows: Value, table: Value, indices: Value, other: Value | None = None
) -> Value:
    """A layer's bias and activation are applied to a small table once, and not to each lookup."""
    guard(table.dtype in (FLOAT32, FLOAT64), "it is not in float32 or float64")
    guard(table.rank == 2 and op_of(rows, Gather).axis == 0, "it does not look up rows")
    guard(array_of(table).size <= _SMALL_TABLE, "the table is large")
    operands = {rows: table}
    if other is not None:
        guard(varies_only_along(other, rows, rows.rank - 1), "the constant is not one per column")
        operands[other] = ops.reshape(other, [other.size])
    applied = ops.apply(op_of(root, Op), *(operands[value] for value in operands_of(root)))
    return ops.gather(applied, indices, 0)


@rewrites.add(node(Gather, capture("x"), constant("indices")))
def evenly_spaced_gather(root: Value, x: Value, indices: Value) -> Value:
    """Indices with one step between them, as in mirrored padding, are a slice."""
    axis, chosen = op_of(root, Gather).axis, array_of(indices)
    guard(chosen.ndim == 1 and chosen.size > 1 and not x.is_constant, "it is no list of places")
    guard(dims.less(int(chosen.max()), x.shape[axis]) == 1, "an index may be out of range")
    start, step = int(chosen[0]), int(chosen[1]) - int(chosen[0])
    guard(chosen.min() >= 0 and step != 0 and (np.diff(chosen) == step).all(), "they are uneven")
    return ops.narrow(x, axis, start, chosen.size, step)
