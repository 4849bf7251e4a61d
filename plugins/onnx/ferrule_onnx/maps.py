"""Maps, which ONNX-ML has at a model's ends and Ferrule does not have at all.

`DictVectorizer` turns an input map into a row of a matrix, and `ZipMap` turns each row of a matrix
into an output map. A compiled model takes and gives those matrices, and its metadata says which key
each column has, so that the stand-in for ONNX Runtime can take and give the maps.
"""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from typing import TypeAlias

from ferrule.frontend import SourceGraph, SourceNode

Keys: TypeAlias = Sequence[str] | Sequence[int]

METADATA_KEY = "ferrule_onnx.columns"

_VECTORIZER, _ZIP = "ai.onnx.ml::DictVectorizer", "ai.onnx.ml::ZipMap"


def find_columns(graph: SourceGraph) -> dict[str, Keys]:
    """The keys of each input and output that stands for maps."""
    if not any(node.op_type in (_VECTORIZER, _ZIP) for node in graph.nodes):
        return {}
    producers = {name: node for node in graph.nodes for name in node.outputs}
    columns = {
        name: _keys(node)
        for node in graph.nodes
        if node.op_type == _VECTORIZER
        for name in node.reads()
        if name in graph.inputs
    }
    for output in graph.outputs:
        source = producers.get(output)
        for _ in graph.nodes:  # a damaged graph may have a cycle
            if source is None or source.op_type != "Identity":
                break
            source = producers.get(next(iter(source.reads()), ""))
        if source is not None and source.op_type == _ZIP:
            columns[output] = _keys(source)
    return columns


def _keys(node: SourceNode) -> Keys:
    """Either operator has one attribute, which is a list of strings or of integers."""
    return next((keys for keys in node.attributes.values() if isinstance(keys, tuple) and keys), ())


def write_columns(columns: Mapping[str, Keys]) -> dict[str, str]:
    """What to add to a model's metadata."""
    return {METADATA_KEY: json.dumps(columns)} if columns else {}


def read_columns(metadata: Mapping[str, str]) -> dict[str, Keys]:
    """The inverse of `write_columns`."""
    return dict(json.loads(metadata.get(METADATA_KEY, "{}")))
