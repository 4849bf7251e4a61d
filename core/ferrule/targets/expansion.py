"""Restating the nodes that a target has no kernel for in ones that it has."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from ferrule import ops
from ferrule.ir import FLOAT32, Builder, Graph, Node, Value, widened
from ferrule.ir.copying import copy_graph

Expansion = Callable[[Node], Value | Sequence[Value] | None]
"""Builds a node's results another way, or returns `None` to leave it."""


def expanded(graph: Graph, choose: Callable[[Node], Expansion | None], *, fold: bool) -> Graph:
    """`graph` with expansions applied until none is chosen. It is copied first if one is."""
    if not any(map(choose, graph.body.walk())):
        return graph
    from ferrule.passes import fold_constants, remove_dead_code  # noqa: PLC0415 (slow to import)

    graph = copy_graph(graph)
    seen: set[Node] = set()
    while fresh := [node for node in graph.body.walk() if node not in seen]:
        seen.update(fresh)
        for node in fresh:
            if (expansion := choose(node)) is not None:
                _expand(graph, node, expansion)
    if fold:
        fold_constants(graph)
    remove_dead_code(graph)
    return graph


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


def in_wider_types(node: Node) -> list[Value]:
    """The same op on float32 or int32, rounded back to the narrow type."""
    results = Builder.current().emit(node.op, list(map(_widened, node.inputs)))
    return [ops.cast(new, old.dtype) for new, old in zip(results, node.outputs, strict=True)]


def _widened(value: Value) -> Value:
    """A narrow weight is then held once: it can be recovered exactly from its float32 form."""
    dtype = value.dtype
    if dtype == FLOAT32 or widened(dtype) != FLOAT32 or (weight := value.constant) is None:
        return ops.widen(value)
    wide = Value.literal(weight.astype(FLOAT32), FLOAT32, value.name)
    kept = wide.twin()  # it follows the weight into the kernel, and holds on to no node
    value.relocate(lambda: np.asarray(kept.constant).astype(dtype))
    return wide
