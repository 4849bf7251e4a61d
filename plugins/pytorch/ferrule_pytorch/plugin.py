"""The entry point. It does not import `torch` until a model is read."""

from __future__ import annotations

import sys
from typing import Any

from ferrule.frontend import ConverterMap, Frontend, ReadOptions, SourceModel, hookimpl
from ferrule.ir import Array

# ruff: noqa: PLC0415


class PyTorchFrontend(Frontend):
    """Reads PyTorch models."""

    name = "pytorch"
    reads = "nn.Module, functions, ExportedProgram, TorchScript, .pt2 and .pt files"

    def recognizes(self, source: object) -> bool:
        torch = sys.modules.get("torch")
        return torch is not None and isinstance(
            source, (torch.nn.Module, torch.export.ExportedProgram)
        )

    def read(self, source: object, options: ReadOptions) -> SourceModel:
        from ferrule_pytorch.sources import read_source

        return read_source(source, options)

    def converters(self) -> ConverterMap:
        from ferrule_pytorch.converters import all_converters

        return all_converters()

    def owns(self, value: object) -> bool:
        torch = sys.modules.get("torch")
        return torch is not None and isinstance(value, torch.Tensor)

    def as_array(self, tensor: Any) -> Array:
        from ferrule_pytorch.tensors import to_array

        return to_array(tensor)

    def from_array(self, array: Array) -> object:
        from ferrule_pytorch.tensors import to_tensor

        return to_tensor(array)


@hookimpl
def ferrule_frontends() -> list[Frontend]:
    """Offer the PyTorch frontend."""
    return [PyTorchFrontend()]
