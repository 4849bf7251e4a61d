"""The entry point. It never imports `oneflow`: whoever holds a live model already has."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ferrule import ModelError, UnsupportedError
from ferrule.frontend import ConverterMap, Frontend, ReadOptions, SourceModel, hookimpl
from ferrule.ir import Array

# ruff: noqa: PLC0415

FERRULE_API = 1


class OneFlowFrontend(Frontend):
    """Reads OneFlow models."""

    name = "oneflow"
    reads = "nn.Module, nn.Graph, folders from flow.save(graph)"

    def recognizes(self, source: object) -> bool:
        if isinstance(source, Path):  # a saved state dict is claimed in order to explain
            files = (source / "model.mlir", source / "pickled_data")
            return any(file.exists() for file in files) or _is_job_file(source)
        return _is_live(source)

    def read(self, source: object, options: ReadOptions) -> SourceModel:
        if isinstance(source, Path):
            from ferrule_oneflow.saved import read_saved

            return read_saved(source.parent if _is_job_file(source) else source, options)
        if not _is_live(source):
            raise ModelError(
                f"OneFlow's frontend reads {self.reads}; not a {type(source).__name__}"
            )
        from ferrule_oneflow.live import read_live

        return read_live(source, options)

    def converters(self) -> ConverterMap:
        from ferrule_oneflow.converters import all_converters

        return all_converters()

    def run(
        self, source: object, model: SourceModel, inputs: Mapping[str, Any], options: ReadOptions
    ) -> Mapping[str, Any]:
        if isinstance(source, Path):
            raise UnsupportedError(
                "OneFlow's Python package cannot run a saved graph; verify the live module instead"
            )
        from ferrule_oneflow.live import LiveModel

        assert isinstance(model, LiveModel)
        return model.run(inputs, options.outputs)

    def borrowing(self, model: SourceModel) -> contextlib.AbstractContextManager[object]:
        tracer = getattr(model, "tracer", None)  # a saved model has none, and needs no OneFlow
        return contextlib.nullcontext() if tracer is None else tracer.borrowing()

    def owns(self, value: object) -> bool:
        flow = sys.modules.get("oneflow")
        return flow is not None and isinstance(value, flow.Tensor)

    def as_array(self, tensor: Any) -> Array:
        from ferrule_oneflow.live.tensors import to_array

        return to_array(tensor)

    def from_array(self, array: Array) -> object:
        from ferrule_oneflow.live.tensors import to_tensor

        return to_tensor(array)


def _is_job_file(path: Path) -> bool:
    if path.name != "model.mlir" or not path.is_file():
        return False
    with path.open("rb") as file:
        return b"oneflow.job" in file.read(256)


def _is_live(source: object) -> bool:
    flow = sys.modules.get("oneflow")
    return flow is not None and isinstance(source, (flow.nn.Module, flow.nn.Graph))


@hookimpl
def ferrule_frontends() -> list[Frontend]:
    """Offer the OneFlow frontend."""
    return [OneFlowFrontend()]
