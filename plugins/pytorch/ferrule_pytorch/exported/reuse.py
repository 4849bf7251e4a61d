"""Having a branch read what the graphs around it have computed, and not compute it again."""

from __future__ import annotations

import dataclasses
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from ferrule.frontend import Argument, Reference, SourceGraph, SourceNode
from ferrule.ir import Array

_SMALL = 4096
"""A constant of up to this many bytes may have been made anew by each trace."""

Computed = Mapping[Hashable, Sequence[str | None]]
"""The names of the results of nodes and constants, by what those compute."""


def reusing(graph: SourceGraph, outer: Computed, suffix: str) -> tuple[SourceGraph, Computed]:
    """The graph less what is in `outer`, and all that is computed once it has run.

    Its nodes must be in order, and those of `outer` must draw no random numbers. Its inputs keep
    their names, and what it still defines gets a `suffix`.
    """
    computed, names = dict(outer), {name: name for name in graph.inputs}

    def is_new(key: Hashable, results: Sequence[str | None]) -> bool:
        known = outer.get(key)
        own = [name and name + suffix for name in results]
        merged = [old or new for old, new in zip(known or own, own, strict=True)]
        names.update({old: new for old, new in zip(results, merged, strict=True) if old and new})
        computed[key] = merged
        return known is None or merged != list(known)

    constants = {
        name + suffix: array
        for name, array in graph.constants.items()
        if is_new(_identity(array), [name])
    }
    nodes = []
    for original in graph.nodes:
        node = _renamed(original, names)
        if is_new(_computation(node), node.outputs):
            outputs = [name and name + suffix for name in node.outputs]
            nodes.append(dataclasses.replace(node, outputs=outputs))
    results = [names.get(name, name) for name in graph.outputs]
    return SourceGraph(graph.inputs, nodes, results, constants), computed


def _identity(array: Array) -> Hashable:
    elements = array.tobytes() if array.nbytes <= _SMALL else (array.ctypes.data, array.strides)
    return array.dtype, array.shape, elements


def _computation(node: SourceNode) -> Hashable:
    """Arguments go by their text, since 1 equals 1.0 and 0.0 equals -0.0."""
    if any(node.subgraphs()):
        return node
    kinds = tuple(type_ and (type_.dtype, type_.rank) for type_ in node.result_types)
    return node.op_type, repr((node.inputs, node.attributes)), kinds, len(node.outputs)


def _renamed(node: SourceNode, names: Mapping[str, str]) -> SourceNode:
    """With other names for what it reads. Its subgraphs read only their own inputs."""

    def renamed(item: Any) -> Any:
        if isinstance(item, Argument):
            return Argument(renamed(item.value))
        if isinstance(item, Reference):
            return dataclasses.replace(item, name=names[item.name])
        return tuple(map(renamed, item)) if isinstance(item, tuple) else item

    return dataclasses.replace(
        node,
        inputs=[names[item] if isinstance(item, str) else renamed(item) for item in node.inputs],
        attributes={name: renamed(item) for name, item in node.attributes.items()},
    )
