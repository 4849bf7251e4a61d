"""What runs behind a session: a .ferrule file's one model, or those compiled from an ONNX model."""

from __future__ import annotations

import contextlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import ferrule
from ferrule.frontend import SourceInput
from ferrule.ir import UNKNOWN, Dim, SequenceType, Symbol, TensorType
from ferrule_onnx.maps import read_columns
from ferrule_onnx.reader import Overriding, parse, read_model
from ferrule_onnx.standin import descriptions, errors
from ferrule_onnx.standin.descriptions import ModelMetadata, NodeArg, Size
from ferrule_onnx.storage import Storage
from ferrule_onnx.wire import text

_MAX_KEPT = 2**26
"""A larger model is not held twice in case it must be compiled again, which is rare."""

_FIRST_IR_WITH_DEFAULTS = 4


class Engine:
    """One compiled model, with its description.

    Attributes:
        columns: The keys of the inputs and outputs that stand for maps.
    """

    inputs: list[NodeArg]
    outputs: list[NodeArg]
    overridable: list[NodeArg]
    metadata: ModelMetadata

    def __init__(self, model: ferrule.Model) -> None:
        if model.state:
            raise errors.NotImplemented(
                "the model has state, which ONNX Runtime's callers feed themselves; "
                "compile it without `state`, or use `ferrule.load(...).session()`"
            )
        self._model, self.columns = model, read_columns(model.metadata)
        self.inputs = [self._arg(port, is_output=False) for port in model.inputs]
        self.outputs = [self._arg(port, is_output=True) for port in model.outputs]
        self.overridable, self.metadata = [], descriptions.saved_metadata(model.metadata)

    def run(self, feeds: Mapping[str, Any], names: Sequence[str]) -> dict[str, Any]:
        """As `Model.run`."""
        return self._model.run(feeds, names)

    def write(self, path: str) -> None:
        """Leave at `path` a model that a session can open."""
        self._model.save(path)

    def _arg(self, port: ferrule.Port, *, is_output: bool) -> NodeArg:
        if port.name in self.columns:
            return descriptions.map_arg(port, self.columns[port.name], is_output=is_output)
        return descriptions.compiled_arg(port)


class _Variant(NamedTuple):
    """How some feeds depart from what a model was first compiled for."""

    shapes: tuple[tuple[str, tuple[Size, ...]], ...] = ()
    overridden: frozenset[str] = frozenset()


class OnnxEngine(Engine):
    """An ONNX model, which is compiled again for feeds that its declarations do not foresee.

    Those are each rank of an input that declares none, sizes of one name that differ, and values in
    place of initializers. It compiles from the bytes that it kept, or else from the model's file.
    """

    def __init__(
        self, source: Path | bytes, options: Mapping[str, Any], pinned: Mapping[str, int]
    ) -> None:
        self._storage, self._options, self._pinned = Storage(source), options, pinned
        self._models: dict[_Variant, ferrule.Model] = {}
        try:
            proto = parse(self._storage)
        except ferrule.ModelError as error:
            raise errors.InvalidProtobuf(*error.args) from None
        read = read_model(self._storage)
        self._declared, self.columns = read.inputs, read_columns(read.metadata)
        self._is_ranked = all(declared.ranked for declared in read.inputs.values())
        ends = proto.graph.input, proto.graph.output
        inputs, self.outputs = (
            [descriptions.declared_arg(text(item.name), item.type) for item in end] for end in ends
        )
        self.inputs = [item for item in inputs if item.name in read.inputs]
        has_defaults = proto.ir_version >= _FIRST_IR_WITH_DEFAULTS
        self.overridable = [
            item for item in inputs if has_defaults and item.name not in read.inputs
        ]
        self.metadata = descriptions.declared_metadata(proto)
        if self._is_ranked:
            self._model = self._compiled(_Variant(self._departures({})))
            self._refine()
        is_small = self._storage.total_size() <= _MAX_KEPT
        if not self._is_ranked or (is_small and self._shares_names()):
            self._storage.keep()

    def run(self, feeds: Mapping[str, Any], names: Sequence[str]) -> dict[str, Any]:
        """As `Model.run`. Feeds are looked into only once the first model has turned them down."""
        if not self._is_ranked:
            return self._compiled(self._variant(feeds)).run(feeds, names)
        try:
            return self._model.run(feeds, names)
        except ferrule.InputError:
            if (other := self._compiled(self._variant(feeds))) is self._model:
                raise
        return other.run(feeds, names)

    def write(self, path: str) -> None:
        """The source itself, since other programs expect ONNX there."""
        if self._storage.total_size() > self._storage.size:
            raise errors.NotImplemented(
                "`optimized_model_filepath` cannot be set for a model with external data; "
                "keep the result of `ferrule compile` instead"
            )
        with self._storage.open() as file:
            data = file.read()
        Path(path).write_bytes(data)

    def _refine(self) -> None:
        self.inputs = [
            self._arg(port, is_output=False)
            if port.name in self.columns
            else NodeArg(item.name, item.type, list(map(self._pin, item.shape)))
            for item, port in zip(self.inputs, self._model.inputs, strict=True)
        ]
        names = {size for item in self.inputs for size in item.shape}
        ports = {port.name: port for port in self._model.outputs}
        self.outputs = [
            self._arg(ports[item.name], is_output=True)
            if item.name in self.columns
            else descriptions.refined(item, ports[item.name], names)
            for item in self.outputs
        ]

    def _compiled(self, variant: _Variant) -> ferrule.Model:
        if variant not in self._models:
            self._models[variant] = ferrule.compile(
                Overriding(self._storage, variant.overridden),
                frontend="onnx",
                shapes=dict(variant.shapes),
                **self._options,
            )
        return self._models[variant]

    def _shares_names(self) -> bool:
        sizes = [size for port in self._model.inputs for size in port.shape]
        return any(isinstance(size, str) and sizes.count(size) > 1 for size in sizes)

    def _variant(self, feeds: Mapping[str, Any]) -> _Variant:
        overridden = frozenset(item.name for item in self.overridable if item.name in feeds)
        return _Variant(self._departures(feeds), overridden)

    def _departures(self, feeds: Mapping[str, Any]) -> tuple[tuple[str, tuple[Size, ...]], ...]:
        """The `shapes` option for some feeds."""
        shapes: dict[str, tuple[Size, ...]] = {}
        seen: dict[Size, set[int]] = defaultdict(set)
        departures = {}
        for name, declared in self._declared.items():
            if not declared.ranked:
                departures[name] = (None,) * _rank(feeds.get(name), declared)
            elif isinstance(declared.type, TensorType):
                shapes[name] = tuple(map(_size, declared.type.shape))
                for size, actual in zip(shapes[name], _shape(feeds.get(name)), strict=False):
                    seen[size].add(actual)
        clashing = {size for size in seen if isinstance(size, str) and len(seen[size]) > 1}
        clashing.difference_update(self._pinned)
        apart = {
            name: tuple(None if size in clashing else self._pin(size) for size in shape)
            for name, shape in shapes.items()
            if clashing.union(self._pinned).intersection(shape)
        }
        return (*departures.items(), *apart.items())

    def _pin(self, size: Size) -> Size:
        return self._pinned.get(size, size) if isinstance(size, str) else size


def _shape(feed: Any) -> Sequence[int]:
    with contextlib.suppress(TypeError, ValueError):  # for `Model.run` to report
        return tuple(np.shape(feed))
    return ()


def _rank(feed: Any, declared: SourceInput) -> int:
    """Of a tensor, or of the first in a sequence."""
    is_sequence = isinstance(declared.type, SequenceType) and isinstance(feed, list)
    return len(_shape(feed[0] if is_sequence and feed else feed))


def _size(dim: Dim) -> Size:
    if isinstance(dim, Symbol):
        return None if dim is UNKNOWN else dim.name
    assert isinstance(dim, int)
    return dim
