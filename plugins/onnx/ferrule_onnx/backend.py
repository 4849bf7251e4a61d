"""ONNX's standard Backend API. Pass this module, or `FerruleBackend`, to whatever takes one.

    import ferrule_onnx.backend as backend

    outputs = backend.prepare(model, threads=2).run([images])

Keywords of `prepare` are those of `ferrule.compile`, but for `state`.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, ValueInfoProto, defs, helper
from onnx.backend.base import Backend, BackendRep, namedtupledict

import ferrule
from ferrule.ir import UNKNOWN, SequenceType, TensorType, Type, as_dtype
from ferrule_onnx.declarations import write_type
from ferrule_onnx.opsets import NEWEST_OPSET, normalize_domain
from ferrule_onnx.reader import read_model

__all__ = [
    "FerruleBackend",
    "FerruleRep",
    "is_compatible",
    "prepare",
    "run_model",
    "run_node",
    "supports_device",
]


class FerruleRep(BackendRep):
    """A prepared model. If an input has no declared rank, it is compiled for each that it gets."""

    def __init__(self, model: ModelProto, options: Mapping[str, Any]) -> None:
        if options.get("state") is not None:
            raise ferrule.InputError("ONNX's backends keep no state; use `ferrule.compile`")
        self._model, self._options = model, options
        inputs = read_model(model).inputs
        self._names = list(inputs)
        self._unranked = [name for name, declared in inputs.items() if not declared.ranked]
        self._compiled: dict[tuple[int, ...], ferrule.Model] = {}
        if not self._unranked:
            self._compile(())

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Run on one array, a list in the model's order or a mapping. Results go by name too."""
        feeds = self._feeds(inputs)
        model = self._compile(tuple(_rank(feeds.get(name)) for name in self._unranked))
        results = model.run(feeds, **kwargs)
        names = kwargs.get("outputs") or [item.name for item in self._model.graph.output]
        return namedtupledict("Outputs", names)(*(results[name] for name in names))

    def _feeds(self, inputs: Any) -> Mapping[str, Any]:
        if isinstance(inputs, Mapping):
            return inputs
        values = inputs if isinstance(inputs, (list, tuple)) else [inputs]
        if len(values) != len(self._names):
            raise ferrule.InputError(f"the model has {len(self._names)} inputs, not {len(values)}")
        return dict(zip(self._names, values, strict=True))

    def _compile(self, ranks: tuple[int, ...]) -> ferrule.Model:
        if ranks not in self._compiled:
            shapes = {name: [None] * rank for name, rank in zip(self._unranked, ranks, strict=True)}
            options = {**self._options, "shapes": {**shapes, **self._options.get("shapes", {})}}
            self._compiled[ranks] = ferrule.compile(self._model, **options)
        return self._compiled[ranks]


class FerruleBackend(Backend):
    """Ferrule as an ONNX backend."""

    @classmethod
    def supports_device(cls, device: str) -> bool:
        """Whether Ferrule can run on a device such as "CPU" or "CUDA:1" on this machine."""
        return cls.is_compatible(_model_of(helper.make_node("Relu", ["x"], ["y"]), _PROBE), device)

    @classmethod
    def is_compatible(cls, model: ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
        """Whether `prepare` succeeds."""
        try:
            cls.prepare(model, device, **kwargs)
        except ferrule.FerruleError:
            return False
        return True

    @classmethod
    def prepare(cls, model: ModelProto, device: str = "CPU", **kwargs: Any) -> FerruleRep:
        """Compile a model."""
        options = {name: item for name, item in kwargs.items() if name not in _TOLERANCES}
        if device.lower() not in ("cpu", "cpu:0"):
            options["target"] = device.lower()
        return FerruleRep(model, options)

    @classmethod
    def run_node(
        cls,
        node: NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[tuple[np.dtype[Any], tuple[int, ...]]] | None = None,  # noqa: ARG003
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """Run one node on a value for each input that it names, at `opset_version` if given."""
        names = [name for name in node.input if name]
        if not isinstance(inputs, Mapping):
            if len(inputs) != len(names):
                raise ferrule.InputError(f"the node has {len(names)} inputs, not {len(inputs)}")
            inputs = dict(zip(names, inputs, strict=True))
        model = _model_of(node, inputs, kwargs.pop("opset_version", None))
        return cls.run_model(model, inputs, device, **kwargs)


_PROBE = {"x": np.zeros(1, np.float32)}

_TOLERANCES = ("rtol", "atol")
"""ONNX's test runner hands these to `prepare` along with the options for a case."""


def _model_of(node: NodeProto, feeds: Mapping[str, Any], opset: int | None = None) -> ModelProto:
    inputs = [ValueInfoProto(name=name, type=write_type(_type(x))) for name, x in feeds.items()]
    outputs = [ValueInfoProto(name=name) for name in node.output if name]
    domain = normalize_domain(node.domain)
    newest = min(NEWEST_OPSET, defs.onnx_opset_version())
    versions = {"": newest, domain: opset or (1 if domain else newest)}
    return helper.make_model(
        helper.make_graph([node], node.op_type, inputs, outputs),
        opset_imports=[helper.make_opsetid(*item) for item in versions.items()],
    )


def _type(value: Any) -> Type:
    """A value's type. That of a list, which is a sequence, leaves its items' sizes free."""
    if isinstance(value, list) and value:
        first = np.asarray(value[0])
        return SequenceType(TensorType(as_dtype(first.dtype), (UNKNOWN,) * first.ndim))
    array = np.asarray(value)
    return TensorType(as_dtype(array.dtype), array.shape)


def _rank(value: Any) -> int:
    """The rank of a tensor, or of the arrays in a sequence; 0 if there are none."""
    if isinstance(value, list) and all(isinstance(item, np.ndarray) for item in value):
        return value[0].ndim if value else 0
    return int(np.ndim(value))


is_compatible = FerruleBackend.is_compatible
prepare = FerruleBackend.prepare
run_model = FerruleBackend.run_model
run_node = FerruleBackend.run_node
supports_device = FerruleBackend.supports_device
