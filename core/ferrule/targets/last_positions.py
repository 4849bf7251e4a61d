"""Computing a language model's scores for as many of the last positions as a step wants.

The slice that keeps those rows is pushed back through the ops that treat each row on its own, so
the vocabulary's product, the last norm and the last layer's MLP see no others. The count is a size
of the run, so one program and one copy of the weights serve a prompt, a draft and a plain session.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence

from ferrule import ops
from ferrule.ir import BOOL, Builder, Dim, Graph, Node, Op, TensorType, Value, dims
from ferrule.ops.basic.casting import Cast
from ferrule.ops.basic.common import with_axis
from ferrule.ops.basic.elementwise import Elementwise, Where
from ferrule.ops.basic.movement import Broadcast, Concat, Reshape, Slice, Transpose
from ferrule.ops.linalg.products import MatMul
from ferrule.ops.nn.normalization import LayerNorm, Softmax
from ferrule.ops.quantization.integer import IntegerMatMul
from ferrule.ops.quantization.packed import PackedMatMul
from ferrule.ops.tensor.reduction import Reduce

TOKENS, SCORES = "input_ids", "logits"

_Axes = Sequence[int | None]
"""For each operand, its axis of positions, or `None` if all of it serves every position."""


def is_language_model(graph: Graph) -> bool:
    """Whether it has state, takes tokens, and gives scores as `[batch, positions, vocabulary]`."""
    scores = graph.outputs.get(SCORES)
    has_scores = scores is not None and isinstance(scores.type, TensorType) and scores.rank == 3
    is_fed_back = any(item.output == SCORES for item in graph.state)
    return has_scores and not is_fed_back and bool(graph.state) and TOKENS in graph.inputs


def keep_last_positions(graph: Graph, marker: str) -> None:
    """Add an input of shape `(count, 0)`, and give the scores of at most that many positions."""
    place, results = graph.output_names.index(SCORES), list(graph.body.results)
    wanted = graph.new_symbol("wanted")
    Builder(graph).input(marker, TensorType(BOOL, (wanted, 0)))
    length = results[place].shape[1]
    if isinstance(length, int):
        return
    count = dims.minimum(wanted, length)
    narrowed = _row_wise_tail(graph, results[place])

    @functools.cache
    def last_rows(value: Value, axis: int) -> Value:
        if value in rebuilt:
            return rebuilt[value]
        return ops.narrow(value, axis, length - count, count)

    rebuilt: dict[Value, Value] = {}
    for node, (axis, axes) in reversed(narrowed.items()):
        with Builder(graph, before=node) as builder:
            pairs = zip(node.inputs, axes, strict=True)
            inputs = [x if at is None else last_rows(x, at) for x, at in pairs]
            (rebuilt[node.output],) = builder.emit(_resized(node.op, axis, count), inputs)
    with Builder(graph):
        results[place] = last_rows(results[place], 1)
    graph.body.results = results
    for node in narrowed:
        node.remove()


def _row_wise_tail(graph: Graph, scores: Value) -> dict[Node, tuple[int, _Axes]]:
    """The nodes of which only the last rows are read, last first, with their axes of positions."""
    found: dict[Node, tuple[int, _Axes]] = {}

    def axes_read(value: Value, user: Node) -> set[int | None]:
        if user in found:
            return {at for x, at in zip(user.inputs, found[user][1], strict=True) if x is value}
        is_result = value is scores and user is graph.body.terminator and value.users[user] == 1
        return {1 if is_result else None}

    for node in reversed(graph.body):
        if len(node.outputs) == 1 and not node.binds:
            read = set().union(*(axes_read(node.output, user) for user in node.output.users))
            axis = read.pop() if len(read) == 1 else None
            if axis is not None and (axes := _operand_axes(node, axis)) is not None:
                found[node] = axis, axes
    return found


def _operand_axes(node: Node, axis: int) -> _Axes | None:
    """`None` unless each position along an axis of the result depends on that position alone."""
    shape, inputs = node.output.shape, node.inputs
    is_last = axis == len(shape) - 1
    match node.op:
        case Elementwise() | Where() | Cast() | Broadcast():
            return _broadcast_axes(inputs, shape, axis)
        case MatMul() | IntegerMatMul() if axis == len(shape) - 2:
            zeros = _broadcast_axes(inputs[2:], shape, axis)
            return None if zeros is None else [inputs[0].rank - 2, None, *zeros]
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


def _resized(op: Op, axis: int, size: Dim) -> Op:
    if isinstance(op, (Reshape, Broadcast)):
        return type(op)(with_axis(op.shape, axis, size))
    return op
