"""Holding once a table that is both looked up and multiplied by, as tied embeddings are."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from ferrule import ops
from ferrule.ir import Builder, Graph, Value, dims
from ferrule.ops.linalg.products import MatMul
from ferrule.ops.quantization.packed import PackedMatMul
from ferrule.ops.tensor.indexing import Gather
from ferrule.passes.dead_code import replace
from ferrule.passes.folding import MAX_GROWTH


def tie_tables(graph: Graph) -> None:
    """Have each lookup in a large table read a product's weights instead, if they are equal."""
    weights = list(dict.fromkeys(_weights(graph)))
    for node in [node for node in graph.body.walk() if node.op == Gather(0)]:
        table, indices = node.inputs
        for matrix, axis in weights if _is_large_matrix(table) else ():
            if matrix is not table and _has_rows(matrix, axis, table):
                with Builder(graph, before=node):
                    rows = ops.gather(matrix, indices, axis)
                    replace(node, (ops.move_axis(rows, 0, -1) if axis else rows,))
                break


def _weights(graph: Graph) -> Iterator[tuple[Value, int]]:
    """Each with its axis of output features."""
    for node in graph.body.walk():
        if isinstance(node.op, (MatMul, PackedMatMul)):
            axis = int(isinstance(node.op, MatMul))
            yield from ((value, axis) for value in node.inputs[1:] if _is_large_matrix(value))


def _is_large_matrix(value: Value) -> bool:
    return value.is_constant and value.rank == 2 and dims.bounds(value.size)[0] > MAX_GROWTH


def _has_rows(matrix: Value, axis: int, table: Value) -> bool:
    """Bit for bit. The first row tells most matrices apart."""
    shape = matrix.shape[::-1] if axis else matrix.shape
    if (matrix.dtype, shape) != (table.dtype, table.shape) or table.dtype.itemsize > 8:
        return False
    ours, theirs = (np.asarray(x.constant).view(f"u{x.dtype.itemsize}") for x in (table, matrix))
    theirs = theirs.T if axis else theirs
    return np.array_equal(ours[0], theirs[0]) and np.array_equal(ours, theirs)
