"""The entry point. It does not import `torch` until a model is read."""

from __future__ import annotations

import contextlib
import functools
import inspect
import sys
from collections.abc import Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

from ferrule.frontend import ConverterMap, Frontend, ReadOptions, SourceModel, hookimpl
from ferrule.ir import Array
from ferrule_pytorch.interop.formats import format_of
from ferrule_pytorch.interop.stack import with_room

# ruff: noqa: PLC0415

FERRULE_API = 1


class PyTorchFrontend(Frontend):
    """Reads PyTorch models."""

    name = "pytorch"
    reads = "nn.Module, functions, ExportedProgram, TorchScript, .pt2, .pt, save_pretrained"

    def recognizes(self, source: object) -> bool:
        if isinstance(source, (Path, bytes)):
            return format_of(source) is not None
        torch = sys.modules.get("torch")
        if torch is None:
            return False
        if isinstance(source, Mapping):  # a state dict, which is claimed in order to explain
            return _holds_tensors(source, torch.Tensor)
        models = (torch.nn.Module, torch.export.ExportedProgram, torch.jit.ScriptFunction)
        return inspect.isroutine(source) or isinstance(source, (*models, functools.partial))

    def read(self, source: object, options: ReadOptions) -> SourceModel:
        from ferrule_pytorch.sources import read_source

        return with_room(lambda: read_source(source, options))

    def converters(self) -> ConverterMap:
        from ferrule_pytorch.converters import all_converters

        return all_converters()

    def run(
        self,
        source: object,  # noqa: ARG002
        model: SourceModel,
        inputs: Mapping[str, Any],
        options: ReadOptions,
    ) -> Mapping[str, Any]:
        from ferrule_pytorch.exported.execution import TorchModel

        assert isinstance(model, TorchModel)
        return model.run(inputs, options.outputs)

    def borrowing(self, model: SourceModel) -> contextlib.AbstractContextManager[None]:
        from ferrule_pytorch.exported.execution import TorchModel

        assert isinstance(model, TorchModel)
        return model.borrowed()

    def owns(self, value: object) -> bool:
        torch = sys.modules.get("torch")
        return torch is not None and isinstance(value, torch.Tensor)

    def as_array(self, tensor: Any) -> Array:
        array: Array = _tensors().to_array(tensor)
        return array

    def as_capsule(self, tensor: Any) -> object | None:
        capsule: object | None = _tensors().to_capsule(tensor)
        return capsule

    def from_array(self, array: Array) -> object:
        return _tensors().to_tensor(array)


@functools.cache
def _tensors() -> ModuleType:
    """An import statement would cost a microsecond for each tensor of each call."""
    from ferrule_pytorch.interop import tensors

    return tensors


def _holds_tensors(mapping: Mapping[object, object], tensor: type) -> bool:
    """Whether it is a state dict, or a checkpoint with one in it."""
    inner = (item.values() for item in mapping.values() if isinstance(item, Mapping))
    return any(isinstance(item, tensor) for items in (mapping.values(), *inner) for item in items)


@hookimpl
def ferrule_frontends() -> list[Frontend]:
    """Offer the PyTorch frontend."""
    return [PyTorchFrontend()]
