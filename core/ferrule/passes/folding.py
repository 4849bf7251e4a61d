"""Computing at compile time what does not depend on the inputs."""

from __future__ import annotations

from collections.abc import Iterable

from ferrule.ir import FLOAT32, Graph, Node, TensorType, Value, dims
from ferrule.ir.builder import fold, is_affordable
from ferrule.ops.basic.casting import Cast
from ferrule.ops.quantization.integer import CODE_DTYPES
from ferrule.ops.quantization.linear import is_matrix
from ferrule.passes.dead_code import replace

MAX_GROWTH = 4096
"""A folded result has at most this many elements, or else no more than its operands had."""

_SPARE_ROOM = 2**22


def fold_constants(graph: Graph) -> None:
    """Replace each pure node that reads only constants by its results, unless they are larger."""
    folder = Folder(graph)
    for node in graph.body.walk():
        folder.fold(node)


class Folder:
    """Folds the nodes of a graph, while that no more than doubles its constants.

    A constant that has other readers stays beside what is made of it, so a few nodes could
    otherwise ask for any amount of memory.
    """

    def __init__(self, graph: Graph) -> None:
        read = {value for node in graph.body.walk() for value in node.inputs if value.is_constant}
        self._room = _elements(read) + _SPARE_ROOM

    def fold(self, node: Node) -> bool:
        """Fold a node if that is possible and wise. A transposed weight stays a view of the old."""
        if not _is_foldable(node):
            return False
        freed = _elements({value for value in node.inputs if len(value.users) == 1})
        growth = _elements(node.outputs) - freed
        if growth > max(self._room, MAX_GROWTH):
            return False
        if not (results := fold(node.op, node.inputs, [value.tensor for value in node.outputs])):
            return False
        self._room -= growth
        replace(node, results)
        return True


def widens_weights(node: Node) -> bool:
    """Whether a node casts a large constant matrix to float32: of 8-bit integers, or implicitly.

    A target may fold that. A portable graph is smaller, and may be quicker, with the narrow type.
    """
    if not isinstance(node.op, Cast) or node.op.dtype != FLOAT32:
        return False
    (weights,) = node.inputs
    is_large = weights.is_constant and _elements([weights]) > MAX_GROWTH
    is_narrow = weights.dtype in CODE_DTYPES or node.op.implicit
    return is_large and is_narrow and is_matrix(weights.shape)


def _elements(values: Iterable[Value]) -> int:
    return sum(dims.bounds(value.size)[1] for value in values)


def _is_foldable(node: Node) -> bool:
    for value in node.inputs:
        if not value.is_constant:
            return False
    if not node.op.pure or node.binds or node.symbols():
        return False
    if not all(isinstance(value.type, TensorType) for value in node.outputs):
        return False
    if not node.op.is_worth_folding(*(value.type for value in node.inputs)):
        return False
    most = max(_elements(set(node.inputs)), MAX_GROWTH)
    return all(_elements([value]) <= most for value in node.outputs) and is_affordable(
        node.op, node.inputs, (value.tensor for value in node.outputs)
    )
