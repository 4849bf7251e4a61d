"""Merging common subexpressions."""

from __future__ import annotations

from collections.abc import Hashable, Iterator

import numpy as np

from ferrule.ir import STRING, Array, Graph, Node, Value, dims
from ferrule.ir.nodes import SMALL
from ferrule.passes.dead_code import replace

_LARGE = 4096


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


def merge_equal_weights(graph: Graph) -> None:
    """Hold large constants with the same bits once, as are those of two traces of one model."""
    read = dict.fromkeys(value for node in graph.body.walk() for value in node.inputs)
    alike: dict[Hashable, list[Value]] = {}
    for value in read:
        if value.is_constant and value.dtype != STRING and dims.bounds(value.size)[1] > _LARGE:
            bits = _bits(value)
            others = alike.setdefault((value.type, bits.flat[:: bits.size // SMALL].tobytes()), [])
            same = next((x for x in others if np.array_equal(_bits(x), bits)), None)
            if same is not None:
                value.replace_with(same)
            else:
                others.append(value)


def _bits(constant: Value) -> Array:
    array = np.asarray(constant.constant)
    return array.view(f"u{array.itemsize}" if array.itemsize <= 8 else f"V{array.itemsize}")


def _identity(value: Value) -> Hashable:
    """What tells operands apart: for a small literal its bits, so that 0.0 is not -0.0."""
    if not value.is_literal or dims.bounds(value.size)[1] > SMALL:
        return value
    elements = value.elements({})
    assert elements is not None
    contents = tuple(elements.flat) if elements.dtype == object else elements.tobytes()
    return value.dtype, value.shape, contents
