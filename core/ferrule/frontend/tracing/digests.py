"""Telling whether two tensors of a source graph are the same expression."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from ferrule.frontend.schedule import needed_nodes
from ferrule.frontend.source import Argument, Reference, SourceGraph


def digests(
    graph: SourceGraph, given: Mapping[str, bytes], constants: Mapping[str, Any], depth: int = 0
) -> list[bytes]:
    """For each output, a digest of the expression that it is, whatever its nodes are called."""
    known = dict(given)

    def of_tensor(name: str) -> bytes:
        if name not in known:
            known[name] = of(constants[name])
        return known[name]

    def of(item: object) -> bytes:
        if isinstance(item, Reference):
            return of_tensor(item.name)
        if isinstance(item, Argument):
            return of(item.value)
        if isinstance(item, SourceGraph):
            inner = {name: of((depth, index)) for index, name in enumerate(item.inputs)}
            return of(digests(item, known | inner, constants, depth + 1))
        if isinstance(item, np.ndarray):
            content = item.tobytes() if item.dtype.kind not in "OT" else item.tolist()
            return of((str(item.dtype), item.shape, content))
        if isinstance(item, (tuple, list)):
            item = b"".join(map(of, item))
        return hashlib.sha256(item if isinstance(item, bytes) else repr(item).encode()).digest()

    for node in needed_nodes(graph):
        operands = [Reference(x) if isinstance(x, str) else x for x in node.inputs]
        digest = of((node.op_type, operands, sorted(node.attributes.items())))
        known.update((name, of((digest, i))) for i, name in enumerate(node.outputs) if name)
    return list(map(of_tensor, graph.outputs))
