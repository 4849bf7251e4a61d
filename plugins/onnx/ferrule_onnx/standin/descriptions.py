"""A model's inputs, outputs and metadata, as ONNX Runtime describes them."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import TypeAlias

import ferrule
from ferrule_onnx.maps import METADATA_KEY, Keys
from ferrule_onnx.protos import ModelProto, TensorProto, TypeProto
from ferrule_onnx.tensors import element_code
from ferrule_onnx.wire import text

Size: TypeAlias = int | str | None

_NO_VERSION = 2**63 - 1


@dataclass(frozen=True)
class NodeArg:
    """An input or output. A type reads `tensor(float)`; a free size is its name, or `None`."""

    name: str
    type: str
    shape: list[Size]

    def copy(self) -> NodeArg:
        """Callers write their own sizes into `shape`, so each gets one of its own."""
        return NodeArg(self.name, self.type, list(self.shape))


@dataclass(frozen=True)
class ModelMetadata:
    """What a model says of itself."""

    producer_name: str = ""
    graph_name: str = ""
    domain: str = ""
    description: str = ""
    graph_description: str = ""
    version: int = _NO_VERSION
    custom_metadata_map: dict[str, str] = field(default_factory=dict)


def declared_metadata(model: ModelProto) -> ModelMetadata:
    """That of an ONNX model."""
    return ModelMetadata(
        custom_metadata_map={text(item.key): text(item.value) for item in model.metadata_props},
        producer_name=text(model.producer_name),
        graph_name=text(model.graph.name),
        domain=text(model.domain),
        description=text(model.doc_string),
        graph_description=text(model.graph.doc_string),
        version=model.model_version if model.HasField("model_version") else _NO_VERSION,
    )


def saved_metadata(metadata: Mapping[str, str]) -> ModelMetadata:
    """That of a .ferrule file, which has only the key-value strings."""
    own = {key: value for key, value in metadata.items() if key != METADATA_KEY}
    return ModelMetadata(custom_metadata_map=own)


def declared_arg(name: str, proto: TypeProto) -> NodeArg:
    """An input or output as the model declares it."""
    return NodeArg(name, *_declared(proto))


def compiled_arg(port: ferrule.Port) -> NodeArg:
    """An input or output as Ferrule has found it to be."""
    type_text = tensor_text(0 if port.dtype is None else element_code(port.dtype))
    for container in reversed(port.containers):
        type_text = f"{'seq' if container == 'sequence' else container}({type_text})"
    has_shape = "sequence" not in port.containers and not port.ranks
    return NodeArg(port.name, type_text, list(port.shape) if has_shape else [])


def map_arg(port: ferrule.Port, keys: Keys, *, is_output: bool) -> NodeArg:
    """The map, or for an output the sequence of maps, that a matrix stands for."""
    key = "string" if any(isinstance(key, str) for key in keys) else "int64"
    type_text = f"map({key},{compiled_arg(port).type})"
    return NodeArg(port.name, f"seq({type_text})" if is_output else type_text, [])


def refined(declared: NodeArg, port: ferrule.Port, names: Collection[Size]) -> NodeArg:
    """A declaration, to which `port` adds fixed sizes and those of the inputs' `names`."""
    known = compiled_arg(port)
    type_text = declared.type if port.dtype is None else known.type
    if port.ranks:
        return NodeArg(port.name, type_text, declared.shape)
    given = declared.shape if len(declared.shape) == len(known.shape) else [None] * len(known.shape)
    shape = [
        found if isinstance(found, int) or (size is None and found in names) else size
        for size, found in zip(given, known.shape, strict=True)
    ]
    return NodeArg(port.name, type_text, shape)


def tensor_text(code: int) -> str:
    """What ONNX Runtime calls a tensor of one of `TensorProto.DataType`."""
    known = code in TensorProto.DataType.values()
    return f"tensor({TensorProto.DataType.Name(code).lower() if known else 'undefined'})"


def _declared(proto: TypeProto) -> tuple[str, list[Size]]:
    if proto.HasField("sequence_type"):
        return f"seq({_declared(proto.sequence_type.elem_type)[0]})", []
    if proto.HasField("optional_type"):
        type_text, shape = _declared(proto.optional_type.elem_type)
        return f"optional({type_text})", shape
    return tensor_text(proto.tensor_type.elem_type), [
        dim.dim_value
        if dim.HasField("dim_value") and dim.dim_value >= 0
        else text(dim.dim_param) or None
        for dim in proto.tensor_type.shape.dim
    ]
