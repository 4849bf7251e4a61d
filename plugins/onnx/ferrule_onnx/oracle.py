"""Running a model in ONNX Runtime, as it is written, to check Ferrule's results."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ferrule import UnsupportedError
from ferrule.frontend import SourceGraph, needed_nodes
from ferrule_onnx.installation import is_standin
from ferrule_onnx.maps import find_columns
from ferrule_onnx.protos import ModelProto

_NOT_IN_NUMPY = re.compile(r"\((bfloat16|float[468]e\w+|u?int[24])\)")
"""The element types that ONNX Runtime cannot hand over as they are."""


def run_model(
    source: Any, graph: SourceGraph, inputs: Mapping[str, Any], wanted: Sequence[str] | None
) -> dict[str, Any]:
    """The `wanted` tensors, or else the outputs, of a source that was read as `graph`."""
    if wanted is None:
        model = source if isinstance(source, (Path, bytes)) else source.SerializeToString()
    else:
        model = _cut(_copy(source), graph, inputs, wanted).SerializeToString()
    session = _session(model, source.parent if isinstance(source, Path) else None)
    names = [item.name for item in session.get_outputs() if not _NOT_IN_NUMPY.search(item.type)]
    if wanted is None and len(names) < len(graph.outputs):
        raise UnsupportedError("ONNX Runtime cannot return one of the outputs as a NumPy array")
    feeds = {name: value for name, value in inputs.items() if value is not None}
    columns = find_columns(dataclasses.replace(graph, outputs=names))
    for name in columns.keys() & feeds.keys():
        (row,) = feeds[name].tolist()  # ONNX Runtime takes one map in a run
        feeds[name] = dict(zip(columns[name], row, strict=True))
    results = dict(zip(names, session.run(names, feeds), strict=True)) if names else {}
    for name in columns.keys() & results.keys():
        rows = [[row[key] for key in columns[name]] for row in results[name]]
        results[name] = np.array(rows, np.float32).reshape(len(rows), len(columns[name]))
    return results


def _session(model: Path | bytes, folder: Path | None) -> Any:
    try:
        import onnxruntime  # noqa: PLC0415
    except ImportError:
        raise UnsupportedError(
            "an ONNX model is checked against ONNX Runtime, which is not installed:\n"
            "  pip install onnxruntime"
        ) from None
    if is_standin(onnxruntime):
        raise UnsupportedError(
            "an ONNX model is checked against ONNX Runtime, but Ferrule stands in for it here; "
            "check it in a process without `ferrule_onnx.install()`"
        )
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    if folder is not None and isinstance(model, bytes):
        key = "session.model_external_initializers_file_folder_path"
        options.add_session_config_entry(key, str(folder))
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])


def _copy(source: Any) -> ModelProto:
    if isinstance(source, Path):
        source = source.read_bytes()
    return ModelProto.FromString(
        source if isinstance(source, bytes) else source.SerializeToString()
    )


def _cut(
    model: ModelProto, graph: SourceGraph, inputs: Mapping[str, Any], wanted: Sequence[str]
) -> ModelProto:
    """The model with these outputs, and without the nodes and inputs that they do not need."""
    needed = set(needed_nodes(dataclasses.replace(graph, outputs=wanted)))
    for index in reversed(range(len(graph.nodes))):
        if graph.nodes[index] not in needed:
            del model.graph.node[index]
    for index in reversed(range(len(model.graph.input))):
        item = model.graph.input[index]
        if item.name not in inputs and item.type.HasField("tensor_type"):
            del model.graph.input[index]
    del model.graph.output[:]
    for name in dict.fromkeys(wanted):
        model.graph.output.add(name=name)
    return model
