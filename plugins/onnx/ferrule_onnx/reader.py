"""From a path, bytes or a `ModelProto` to a `SourceModel`."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Literal, NamedTuple, cast

from google.protobuf.message import DecodeError, Message

from ferrule import ModelError
from ferrule.frontend import SourceInput, SourceModel, quoted, state_pairs
from ferrule_onnx.declarations import read_declaration
from ferrule_onnx.graphs import GraphReader, Scope
from ferrule_onnx.language_models import for_decoding
from ferrule_onnx.maps import find_columns, write_columns
from ferrule_onnx.opsets import read_opsets
from ferrule_onnx.protos import ModelProto
from ferrule_onnx.storage import Storage
from ferrule_onnx.tensors import about
from ferrule_onnx.wire import WireError, text, without_weights

_FIRST_IR_WITH_OPSETS = 3

_State = Mapping[str, str] | Literal["auto"] | None


class Overriding(NamedTuple):
    """A model whose caller will feed these inputs, though they have initializers."""

    storage: Storage
    names: frozenset[str]


def read_model(source: object, state: _State = None) -> SourceModel:
    """Read a model, all but its weights. The types that it gives other than inputs are ignored.

    An input that has an initializer is a weight, unless the `state` option makes it state.
    """
    if isinstance(source, Message) and source.DESCRIPTOR.full_name == "onnx.ModelProto":
        return _source_model(cast("ModelProto", source), None, state)
    if isinstance(source, bytes) or (isinstance(source, Path) and source.is_file()):
        source = Storage(source)
    if isinstance(source, Overriding):
        return _source_model(parse(source.storage), source.storage, state, source.names)
    if isinstance(source, Storage):
        return _source_model(parse(source), source, state)
    what = "a folder" if isinstance(source, Path) else f"a {type(source).__qualname__}"
    raise ModelError(f"an ONNX model is a file, bytes or an onnx.ModelProto, not {what}")


def parse(storage: Storage) -> ModelProto:
    """A model's message, in which a note of its place stands for each large weight."""
    try:
        with storage.open() as file:
            return ModelProto.FromString(without_weights(file))
    except (WireError, DecodeError) as error:
        raise ModelError(f"{storage.name} is truncated, corrupt or not ONNX: {error}") from None


def _source_model(
    model: ModelProto, storage: Storage | None, state: _State, overridden: Collection[str] = ()
) -> SourceModel:
    if not model.HasField("graph"):
        name = storage.name if storage else "the model"
        raise ModelError(f"{name} is truncated, corrupt or not ONNX: it has no graph")
    implied = {"": 1} if 0 < model.ir_version < _FIRST_IR_WITH_OPSETS else {}
    scope = Scope(implied | read_opsets(model.opset_import))
    graph = GraphReader(model.functions, storage).graph(model.graph, scope)
    fed = state_pairs(state, [text(item.name) for item in model.graph.input], graph.outputs)
    columns = find_columns(graph)
    inputs: dict[str, SourceInput] = {}
    for item in model.graph.input:
        if (name := text(item.name)) not in graph.constants or name in fed or name in overridden:
            with about(f"input {quoted(name)}"):
                declared = read_declaration(item.type, columns.get(name))
            if name in graph.constants:
                declared = dataclasses.replace(declared, default=graph.constants[name].copy())
                graph = dataclasses.replace(graph, inputs=[*graph.inputs, name])
            inputs[name] = declared
    metadata = {text(item.key): text(item.value) for item in model.metadata_props}
    read = SourceModel(graph, inputs, metadata | write_columns(columns), loose_size_names=True)
    return for_decoding(read, fed, storage.path if storage else None)
