"""Sums, means and maxima over bags of embeddings."""

from __future__ import annotations

import math

from ferrule import UnsupportedError, ops
from ferrule.frontend import Context, ConverterMap
from ferrule.ir import INT64, Dim, Value

converters = ConverterMap()

_SUM, _MEAN, _MAX = range(3)


@converters.add(
    "aten::embedding_bag",
    "aten::embedding_bag.padding_idx",
    "aten::_embedding_bag",
    "aten::_embedding_bag_forward_only",
)
def embedding_bag(
    table: Value,
    indices: Value,
    offsets: Value,
    _scale_gradients: bool,
    mode: int,
    _sparse_gradients: bool,
    weights: Value | None,
    include_last_offset: bool,
    padding_index: int | None = None,
    *,
    context: Context,
) -> list[Value]:
    if any(map(context.wants, (1, 2, 3))):
        raise UnsupportedError("only its first result is supported; the others serve training")
    count = offsets.shape[0] - int(include_last_offset)
    indices = ops.wrap_index(ops.flatten(indices), table.shape[0], from_end=False)
    # What belongs to no bag goes into one more, which is dropped.
    bags = _bag_of_each(offsets, indices.size)
    if padding_index is not None and (padding_index >= 0 or _counts_from_end(context)):
        bags = ops.where(ops.equal(indices, padding_index % table.shape[0]), count, bags)
    rows = ops.widen(ops.gather(table, indices))
    if weights is not None:
        rows = rows * ops.reshape(ops.widen(weights), [indices.size, 1])
    return [ops.cast(ops.narrow(_combine(rows, bags, count + 1, mode), 0, 0, count), table.dtype)]


def _counts_from_end(context: Context) -> bool:
    """For the operators beneath the public one, a negative padding index means none."""
    return context.node.op_type == "aten::embedding_bag.padding_idx"


def _bag_of_each(offsets: Value, length: Dim) -> Value:
    """For each of `length` indices, the last bag that starts at or before it."""
    starts = ops.tally(ops.cast(offsets, INT64), length + 1)
    return ops.narrow(ops.cumulative("sum", starts, 0), 0, 0, length) - 1


def _combine(rows: Value, bags: Value, count: Dim, mode: int) -> Value:
    """An empty bag gives zeros."""
    shape, places = [count, rows.shape[1]], ops.unsqueeze(bags, [1])
    sizes = ops.unsqueeze(ops.tally(bags, count), [1])
    if mode == _MAX:
        maxima = ops.scatter_nd(ops.full(shape, -math.inf, rows.dtype), places, rows, "maximum")
        return ops.where(sizes > 0, maxima, 0)
    sums = ops.scatter_nd(ops.full(shape, 0, rows.dtype), places, rows, "add")
    return sums / ops.cast(ops.maximum(sizes, 1), sums.dtype) if mode == _MEAN else sums
