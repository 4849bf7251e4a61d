"""Computing at compile time what does not depend on the inputs."""

from __future__ import annotations

from ferrule.ir import Graph, Node, TensorType
from ferrule.ir.builder import fold
from ferrule.passes.dead_code import replace

MOST_GROWTH = 4096
"""A folded result has at most this many elements, or else no more than its operands had."""


def fold_constants(graph: Graph) -> None:
    """Replace each pure node that reads only constants by its results, unless they are larger."""
    for node in graph.body.walk():
        try_folding(node)


def try_folding(node: Node) -> bool:
    """Fold one node if that is possible and wise. A transposed weight stays a view of the old."""
    results = fold(node.op, node.inputs) if _is_foldable(node) else None
    if results is not None:
        replace(node, results)
    return results is not None


def _is_foldable(node: Node) -> bool:
    if not all(value.is_constant for value in node.inputs):
        return False
    if not node.op.pure or node.binds or node.symbols():
        return False
    if not all(isinstance(value.type, TensorType) for value in node.outputs):
        return False
    before = sum(value.size for value in set(node.inputs))
    sizes = [value.size for value in node.outputs]
    assert isinstance(before, int)
    return all(isinstance(size, int) and size <= max(before, MOST_GROWTH) for size in sizes)
