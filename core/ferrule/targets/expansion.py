"""Restating the nodes that a target has no kernel for in ones that it has."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence

from ferrule import ops
from ferrule.ir import Builder, Graph, Node, Value
from ferrule.ir.copying import copy_graph

Expansion = Callable[[Node], Value | Sequence[Value] | None]
"""Builds a node's results another way, or returns `None` to leave it."""


def expanded(graph: Graph, choose: Callable[[Node], Expansion | None], *, fold: bool) -> Graph:
    """`graph` with expansions applied until none is chosen. It is copied first if one is."""
    if not any(map(choose, graph.body.walk())):
        return graph
    with restating(graph, fold=fold) as copy:
        expand_all(copy, choose)
    return copy


@contextlib.contextmanager
def restating(graph: Graph, *, fold: bool) -> Iterator[Graph]:
    """A copy of a graph to change, which is tidied afterwards."""
    from ferrule.passes import fold_constants, remove_dead_code  # noqa: PLC0415 (slow to import)

    copy = copy_graph(graph)
    yield copy
    if fold:
        fold_constants(copy)
    remove_dead_code(copy)


def expand_all(graph: Graph, choose: Callable[[Node], Expansion | None]) -> None:
    """Apply expansions in place, until none is chosen."""
    seen: set[Node] = set()
    while fresh := [node for node in graph.body.walk() if node not in seen]:
        seen.update(fresh)
        for node in fresh:
            if (expansion := choose(node)) is not None:
                _expand(graph, node, expansion)


def _expand(graph: Graph, node: Node, expansion: Expansion) -> None:
    with Builder(graph, before=node):
        results = expansion(node)
        if results is None:
            return
        for old, new in zip(
            node.outputs, [results] if isinstance(results, Value) else results, strict=True
        ):
            old.replace_with(new if new.type == old.type else ops.reshape(new, old.shape))
    node.remove()


def decomposition(node: Node) -> Value | Sequence[Value] | None:
    """The op's own statement of itself in simpler ops. Sizes that depend on data must stay."""
    return None if node.binds else node.op.decompose(*node.inputs)
