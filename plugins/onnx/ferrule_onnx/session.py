"""`InferenceSession`, so that a program moves from ONNX Runtime by changing an import."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from onnx import ModelProto, TensorProto, TypeProto, ValueInfoProto

import ferrule
from ferrule.ir import UNKNOWN, Dim, Symbol, TensorType
from ferrule_onnx.reader import parse, read_model
from ferrule_onnx.session_options import CPU, CUDA, Provider, SessionOptions, compile_options
from ferrule_onnx.storage import Storage
from ferrule_onnx.tensors import element_code
from ferrule_onnx.wire import text

_Size: TypeAlias = int | str | None
_Shapes: TypeAlias = tuple[tuple[str, tuple[_Size, ...]], ...]

_NO_VERSION = 2**63 - 1
_MAX_KEPT = 2**26
"""A larger model is not held twice in case sizes of one name should differ, which is rare."""


@dataclass(frozen=True)
class NodeArg:
    """An input or output. A type reads `tensor(float)`; a free size is its name, or `None`."""

    name: str
    type: str
    shape: list[_Size]


@dataclass(frozen=True)
class ModelMetadata:
    """What a model says of itself."""

    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


class InferenceSession:
    """An ONNX model compiled by Ferrule, behind the interface of ONNX Runtime's class.

    ONNX Runtime takes inputs that declare no rank, and lets sizes of one name differ. A session
    allows both too, by compiling the model again when it first meets such inputs. It does so from
    the bytes that it kept, or from a large model's file, which must not have changed.

    Args:
        path_or_bytes: The model.
        sess_options: See `SessionOptions`.
        providers: The first is used, and the CPU by default. If it is missing, that is an error.
        provider_options: Of these, only the CUDA provider's `device_id` and `use_tf32` count.
    """

    def __init__(
        self,
        path_or_bytes: str | os.PathLike[str] | bytes,
        sess_options: SessionOptions | None = None,
        providers: Sequence[Provider] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
    ) -> None:
        self._storage = Storage(_as_source(path_or_bytes))
        self._settings = sess_options or SessionOptions()
        self._options = compile_options(self._settings, providers, provider_options)
        self._inputs = read_model(self._storage).inputs
        self._models: dict[_Shapes, ferrule.Model] = {}
        is_ranked = all(declared.ranked for declared in self._inputs.values())
        if not is_ranked or (self._shares_names() and self._storage.total_size() <= _MAX_KEPT):
            self._storage.keep()
        inferred = {port.name: port for port in self._model(()).outputs} if is_ranked else {}
        proto = parse(self._storage)
        declared = {text(item.name): item for item in proto.graph.input}
        self._input_args = [_node_arg(declared[name], None, ()) for name in self._inputs]
        names = {size for argument in self._input_args for size in argument.shape}
        self._output_args = [
            _node_arg(item, inferred.get(text(item.name)), names) for item in proto.graph.output
        ]
        self._metadata = _metadata(proto)

    def run(
        self,
        output_names: Iterable[str] | None,
        input_feed: Mapping[str, Any],
        run_options: object = None,  # noqa: ARG002
    ) -> list[Any]:
        """The outputs of these names, or else all of them. `run_options` is ignored."""
        wanted = list(output_names) if isinstance(output_names, Iterator) else output_names
        names = wanted or [argument.name for argument in self._output_args]
        results = self._model(self._departures(input_feed)).run(input_feed, names)
        return [results[name] for name in names]

    def get_inputs(self) -> list[NodeArg]:
        """The inputs as they are declared, without the initializers."""
        return list(self._input_args)

    def get_outputs(self) -> list[NodeArg]:
        """The outputs as they are declared, with whatever more is known of their shapes."""
        return list(self._output_args)

    def get_modelmeta(self) -> ModelMetadata:
        """The model's producer, names, descriptions and key-value strings."""
        return self._metadata

    def get_providers(self) -> list[str]:
        """The one provider that runs the model."""
        return [CPU if self._options["target"] == "cpu" else CUDA]

    def get_session_options(self) -> SessionOptions:
        """The options that the session was made with."""
        return self._settings

    def _model(self, shapes: _Shapes) -> ferrule.Model:
        if shapes not in self._models:
            self._models[shapes] = ferrule.compile(
                self._storage, frontend="onnx", shapes=dict(shapes), **self._options
            )
        return self._models[shapes]

    def _shares_names(self) -> bool:
        types = (declared.type for declared in self._inputs.values())
        sizes = [dim for type_ in types if isinstance(type_, TensorType) for dim in type_.shape]
        return any(_is_named(dim) and sizes.count(dim) > 1 for dim in sizes)

    def _departures(self, feeds: object) -> _Shapes:
        """The `shapes` option for feeds that the declarations do not cover."""
        if not isinstance(feeds, Mapping):
            return ()  # for `Model.run` to report
        shapes: dict[str, tuple[Dim, ...]] = {}
        sizes: dict[Dim, set[int]] = defaultdict(set)
        unranked = []
        for name, declared in self._inputs.items():
            if not declared.ranked:
                unranked.append((name, (None,) * _rank(feeds.get(name), declared.type)))
            elif isinstance(declared.type, TensorType):
                shapes[name] = declared.type.shape
                for dim, size in zip(shapes[name], _shape(feeds.get(name)), strict=False):
                    sizes[dim].add(size)
        clashing = {dim for dim in sizes if _is_named(dim) and len(sizes[dim]) > 1}
        apart = [
            (name, tuple(None if dim in clashing else _size(dim) for dim in shape))
            for name, shape in shapes.items()
            if clashing.intersection(shape)
        ]
        return (*unranked, *apart)


def _as_source(source: object) -> Path | bytes:
    if isinstance(source, (bytes, bytearray, memoryview)):
        return bytes(source)
    if not isinstance(source, (str, os.PathLike)):
        raise ferrule.InputError(f"a model is a path or bytes, not a {type(source).__name__}")
    if not (path := Path(source).absolute()).is_file():
        raise ferrule.ModelError(f"there is no file {str(source)!r}")
    return path


def _shape(feed: Any) -> Sequence[int]:
    try:
        return tuple(np.shape(feed))
    except (TypeError, ValueError):  # for `Model.run` to report
        return ()


def _rank(feed: Any, type_: object) -> int:
    """Of a tensor, or of the first in a sequence."""
    is_sequence = not isinstance(type_, TensorType) and isinstance(feed, list)
    return len(_shape(feed[0] if is_sequence and feed else feed))


def _is_named(dim: Dim) -> bool:
    return isinstance(dim, Symbol) and dim is not UNKNOWN


def _size(dim: Dim) -> _Size:
    if isinstance(dim, Symbol):
        return None if dim is UNKNOWN else dim.name
    assert isinstance(dim, int)
    return dim


def _node_arg(item: ValueInfoProto, port: ferrule.Port | None, names: Collection[_Size]) -> NodeArg:
    """A declaration, to which `port` adds fixed sizes and those of the inputs' `names`."""
    type_text, shape = _declared(item.type)
    if port is not None and port.dtype is not None:
        type_text = _tensor_text(element_code(port.dtype))
        for container in reversed(port.containers):
            type_text = f"{'seq' if container == 'sequence' else container}({type_text})"
    if port is not None and "sequence" not in port.containers:
        given = shape if len(shape) == len(port.shape) else [None] * len(port.shape)
        shape = [
            known if isinstance(known, int) or (size is None and known in names) else size
            for size, known in zip(given, port.shape, strict=True)
        ]
    return NodeArg(text(item.name), type_text, shape)


def _declared(proto: TypeProto) -> tuple[str, list[_Size]]:
    if proto.HasField("sequence_type"):
        return f"seq({_declared(proto.sequence_type.elem_type)[0]})", []
    if proto.HasField("optional_type"):
        type_text, shape = _declared(proto.optional_type.elem_type)
        return f"optional({type_text})", shape
    return _tensor_text(proto.tensor_type.elem_type), [
        dim.dim_value
        if dim.HasField("dim_value") and dim.dim_value >= 0
        else text(dim.dim_param) or None
        for dim in proto.tensor_type.shape.dim
    ]


def _tensor_text(code: int) -> str:
    known = code in TensorProto.DataType.values()
    return f"tensor({TensorProto.DataType.Name(code).lower() if known else 'undefined'})"


def _metadata(model: ModelProto) -> ModelMetadata:
    return ModelMetadata(
        producer_name=text(model.producer_name),
        graph_name=text(model.graph.name),
        domain=text(model.domain),
        description=text(model.doc_string),
        graph_description=text(model.graph.doc_string),
        version=model.model_version if model.HasField("model_version") else _NO_VERSION,
        custom_metadata_map={text(item.key): text(item.value) for item in model.metadata_props},
    )
