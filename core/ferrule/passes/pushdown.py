"""Slice pushdown: computing only the rows that are read.

A classifier reads one token of its encoder's result, and a language model's step only the last
scores. Such a slice is pushed back through the ops that treat each row on its own. It ends at the
last attention's keys and values, so most of that layer sees no other rows.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeAlias

from ferrule import ops
from ferrule.ir import Builder, Dim, Graph, Node, Op, Value, dims
from ferrule.ops.basic.casting import Cast
from ferrule.ops.basic.common import with_axis
from ferrule.ops.basic.elementwise import Elementwise, Where
from ferrule.ops.basic.movement import Broadcast, Concat, Reshape, Slice, Transpose
from ferrule.ops.linalg.products import MatMul
from ferrule.ops.nn.attention import Attention
from ferrule.ops.nn.normalization import LayerNorm, Softmax
from ferrule.ops.quantization.integer import IntegerMatMul
from ferrule.ops.quantization.packed import PackedMatMul
from ferrule.ops.tensor.indexing import Gather
from ferrule.ops.tensor.reduction import Reduce

_PRODUCTS = (Attention, IntegerMatMul, MatMul, PackedMatMul)
_FEW_ROWS = 128
"""Of a free number of rows, so many are likely to be a small part."""


class Rows(NamedTuple):
    """A range along an axis."""

    axis: int
    start: Dim
    size: Dim


_Axes: TypeAlias = Sequence[int | None]
"""For each operand, its axis of rows, or `None` if all of it serves every row."""


def push_down_slices(graph: Graph) -> None:
    """Push down each slice or constant index that takes a small part of a tensor."""
    parts = ((node, _rows_read(node)) for node in graph.body)
    readers = {
        node: rows for node, rows in parts if rows and _is_worth_pushing(rows, node.inputs[0])
    }
    if readers:
        push_down(graph, readers)


def push_down(graph: Graph, readers: Mapping[Node, Rows]) -> None:
    """Compute only the rows that some nodes of the graph's body read of their first operands."""
    narrowed = _after_products(_row_wise_nodes(graph, readers))
    rebuilt: dict[Value, Value] = {}

    def part_of(value: Value, axis: int | None, rows: Rows) -> Value:
        if axis is None or value in rebuilt:
            return rebuilt.get(value, value)
        return ops.narrow(value, axis, rows.start, rows.size)

    for node, (rows, axes) in narrowed.items():
        with Builder(graph, before=node) as builder:
            inputs = [part_of(*pair, rows) for pair in zip(node.inputs, axes, strict=True)]
            (rebuilt[node.output],) = builder.emit(_resized(node.op, rows), inputs)
    for node in readers:
        if node in narrowed or (part := rebuilt.get(node.inputs[0])) is None:
            continue
        if isinstance(node.op, Slice):
            part.name = node.output.name
            node.output.replace_with(part)
            node.remove()
        else:
            node.inputs = (part, *node.inputs[1:])
    for node in narrowed:
        node.remove()


def _rows_read(node: Node) -> Rows | None:
    """An index keeps the rows from the end that it counts from, so it stays valid or invalid."""
    match node.op:
        case Slice(axis, start, size, 1):
            return Rows(axis, start, size)
        case Gather(axis) if node.inputs[1].is_constant and node.inputs[1].size == 1:
            x, indices = node.inputs
            assert indices.constant is not None
            index, length = int(indices.constant.flat[0]), x.shape[axis]
            size = dims.minimum(index + 1 if index >= 0 else -index, length)
            return Rows(axis, 0 if index >= 0 else length - size, size)
    return None


def _is_worth_pushing(rows: Rows, whole: Value) -> bool:
    """The rows must be few, and which they are must be known wherever their tensor's length is."""
    length, most = whole.shape[rows.axis], dims.bounds(rows.size)[1]
    is_small = 2 * most <= length if isinstance(length, int) else most <= _FEW_ROWS
    is_known = dims.symbols_in([rows.start, rows.size]) <= dims.symbols_in([length])
    return is_small and is_known and rows.size not in (0, length)


def _row_wise_nodes(graph: Graph, readers: Mapping[Node, Rows]) -> dict[Node, tuple[Rows, _Axes]]:
    """Those whose users all read the same rows, which are all that they need. The last is first."""
    found: dict[Node, tuple[Rows, _Axes]] = {}

    def read_by(user: Node, value: Value) -> set[Rows | None]:
        if user not in found:
            return {readers.get(user) if value.users[user] == 1 else None}
        rows, axes = found[user]
        own = (axis for x, axis in zip(user.inputs, axes, strict=True) if x is value)
        return {None if axis is None else rows._replace(axis=axis) for axis in own}

    for node in reversed(graph.body):
        if len(node.outputs) != 1 or node.binds:
            continue
        users = node.output.users
        if all(user in found or user in readers for user in users):
            read = set().union(*(read_by(user, node.output) for user in users))
            rows = read.pop() if len(read) == 1 else None
            if rows and (axes := _operand_axes(node, rows.axis)) is not None:
                found[node] = rows, axes
    return found


def _after_products(found: Mapping[Node, tuple[Rows, _Axes]]) -> dict[Node, tuple[Rows, _Axes]]:
    """In order. What comes before any product stays whole, as it may be another op's epilogue."""
    kept: dict[Node, tuple[Rows, _Axes]] = {}
    for node in reversed(list(found)):
        if isinstance(node.op, _PRODUCTS) or any(x.producer in kept for x in node.inputs):
            kept[node] = found[node]
    return kept


def _operand_axes(node: Node, axis: int) -> _Axes | None:
    """`None` unless each row along an axis of the result depends on that row alone."""
    shape, inputs = node.output.shape, node.inputs
    is_last = axis == len(shape) - 1
    match node.op:
        case Elementwise() | Where() | Cast() | Broadcast():
            return _broadcast_axes(inputs, shape, axis)
        case MatMul() | IntegerMatMul() | Attention() if axis == len(shape) - 2:
            shared = [None] * (2 if isinstance(node.op, Attention) else 1)
            others = _broadcast_axes(inputs[1 + len(shared) :], shape, axis)
            return None if others is None else [inputs[0].rank - 2, *shared, *others]
        case LayerNorm() | PackedMatMul() if not is_last and all(x.rank <= 2 for x in inputs[1:]):
            return [axis, *[None] * (len(inputs) - 1)]
        case Softmax(along) | Slice(along) | Concat(along) if along != axis:
            return (
                [axis] * len(inputs) if all(x.shape[axis] == shape[axis] for x in inputs) else None
            )
        case Reduce(_, reduced) if axis not in reduced:
            return [axis]
        case Transpose(permutation):
            return [permutation[axis]]
        case Reshape():
            source, outer = inputs[0].shape, dims.product(shape[:axis])
            for at, size in enumerate(source):
                if size == shape[axis] and dims.product(source[:at]) == outer:
                    return [at]
    return None


def _broadcast_axes(inputs: Sequence[Value], shape: Sequence[Dim], axis: int) -> _Axes | None:
    axes: list[int | None] = []
    for value in inputs:
        at = axis - len(shape) + value.rank
        if at < 0 or value.shape[at] == 1:
            axes.append(None)
        elif value.shape[at] == shape[axis]:
            axes.append(at)
        else:  # only a run can tell whether it is repeated
            return None
    return axes


def _resized(op: Op, rows: Rows) -> Op:
    if isinstance(op, (Reshape, Broadcast)):
        return type(op)(with_axis(op.shape, rows.axis, rows.size))
    return op
