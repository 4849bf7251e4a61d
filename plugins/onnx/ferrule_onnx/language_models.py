"""What the exports of ONNX Runtime GenAI and of Optimum need in order to be decoded."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

from ferrule import ops
from ferrule.frontend import ConverterMap, SourceGraph, SourceModel, Subgraph
from ferrule.ir import INT64, Value, dims, require

_FLAG, _CACHE_BRANCH = "use_cache_branch", "ferrule::CacheBranch"
_COMPARISONS = ("Less", "LessOrEqual", "Greater", "GreaterOrEqual")

converters = ConverterMap()


def for_decoding(model: SourceModel, caches: Mapping[str, str], path: Path | None) -> SourceModel:
    """A language model with what is known of its text, and one way through its graph."""
    if not (caches and "input_ids" in model.inputs and "logits" in model.graph.outputs):
        return model
    from ferrule_onnx.text_facts import read_facts  # noqa: PLC0415 (others are spared its imports)

    metadata = {**(read_facts(path) if path else {}), **model.metadata}
    is_decoder_only = not any("encoder" in name for name in model.inputs)
    graph = _with_past(model.graph, next(iter(caches))) if is_decoder_only else model.graph
    return dataclasses.replace(model, graph=graph, metadata=metadata)


def _with_past(graph: SourceGraph, cache: str) -> SourceGraph:
    """A merged export has a branch for the first step, which the other takes just as well.

    That is not so if the other was traced with one token, and so has lost its causal mask.
    """
    if [(node.op_type, list(node.inputs)) for node in graph.nodes] != [("If", [_FLAG])]:
        return graph
    (node,) = graph.nodes
    later, first = (node.attributes.get(name) for name in ("then_branch", "else_branch"))
    if not (isinstance(later, SourceGraph) and isinstance(first, SourceGraph)):
        return graph
    if _masks(later) < _masks(first):
        return graph
    only = dataclasses.replace(
        node, op_type=_CACHE_BRANCH, inputs=[_FLAG, cache], attributes={"branch": later}
    )
    return dataclasses.replace(graph, nodes=[only])


def _masks(graph: SourceGraph) -> int:
    counts = Counter(node.op_type for node in graph.nodes)
    return sum(counts[name] for name in _COMPARISONS) or counts["Trilu"]


@converters.add(_CACHE_BRANCH)
def _cache_branch(flag: Value, cache: Value, *, branch: Subgraph) -> list[Value]:
    (is_set,) = ops.to_dims(ops.cast(ops.reshape(flag, [1]), INT64))
    require(
        dims.any_of(dims.less(0, is_set), dims.equal(cache.size, 0)),
        f"{_FLAG} must be true once the cache holds a token; to start again, reset the session",
    )
    return branch()
