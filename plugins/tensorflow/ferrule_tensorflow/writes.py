"""Writes to variables that the next call cannot see: to a scratch variable, or to one never used.

Some Keras layers, for one, advance a seed that they use only in training.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Container, Sequence

from ferrule.frontend import SourceGraph, SourceNode, captured_names

_UPDATES = {"AssignVariableOp": None, "AssignAddVariableOp": "AddV2", "AssignSubVariableOp": "Sub"}


def without_writes(
    nodes: Sequence[SourceNode], outputs: Sequence[str], variables: Container[object]
) -> tuple[list[SourceNode], set[tuple[str, str]]]:
    """The nodes with each write passed on to later reads, and the name and op of harmless writes.

    A write is harmless if no output depends on what its variable held before the call.
    """
    writes = [node for node in nodes if node.op_type in _UPDATES and node.inputs[0] in variables]
    if not writes:
        return list(nodes), set()
    current: dict[object, str] = {}
    result: list[SourceNode] = []
    for node in nodes:
        inputs = [current.get(x, x) if isinstance(x, str) else x for x in node.inputs]
        if node.op_type in _UPDATES and node.inputs[0] in variables:
            name = current[node.inputs[0]] = f"{node.name}/written.{len(result)}"
            op = _UPDATES[node.op_type]
            result.append(SourceNode(node.name, op or "Snapshot", inputs[op is None :], [name]))
        else:
            result.append(dataclasses.replace(node, inputs=inputs))
    read = set(captured_names(SourceGraph([], result, outputs)))
    return result, {(node.name, node.op_type) for node in writes if node.inputs[0] not in read}
