"""Merging common subexpressions."""

from __future__ import annotations

from collections.abc import Hashable, Iterator

from ferrule.ir import Graph, Node, Value, dims
from ferrule.ir.nodes import SMALL
from ferrule.passes.dead_code import replace


def merge_common_subexpressions(graph: Graph) -> None:
    """Compute each pure op on the same operands once. A region reuses what stands before it."""
    visible: dict[Hashable, Node] = {}
    # The blocks that are being read, innermost last, each with the keys that it added.
    scopes: list[tuple[Iterator[Node], list[Hashable]]] = [(iter(graph.body), [])]
    while scopes:
        nodes, added = scopes[-1]
        node = next(nodes, None)
        if node is None:
            for key in scopes.pop()[1]:
                del visible[key]
        elif node.regions:
            scopes += ((iter(region), []) for region in node.regions)
        elif node.op.pure and not node.binds:
            key = (node.op, *map(_identity, node.inputs))
            first = visible.setdefault(key, node)
            if first is node:
                added.append(key)
            else:
                replace(node, first.outputs)


def _identity(value: Value) -> Hashable:
    """What tells operands apart: for a small literal its bits, so that 0.0 is not -0.0."""
    if not value.is_literal or dims.bounds(value.size)[1] > SMALL:
        return value
    elements = value.elements({})
    assert elements is not None
    return value.type, tuple(elements.flat) if elements.dtype == object else elements.tobytes()
