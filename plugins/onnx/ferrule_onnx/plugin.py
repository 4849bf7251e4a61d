"""The entry point. It loads neither `onnx` nor the converters until a model is read."""

from __future__ import annotations

import io
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ferrule.frontend import ConverterMap, Frontend, ReadOptions, SourceModel, hookimpl
from ferrule_onnx.wire import starts_like_a_model

FERRULE_API = 1


class OnnxFrontend(Frontend):
    """Reads ONNX models."""

    name = "onnx"
    reads = ".onnx files, their bytes, onnx.ModelProto"

    def recognizes(self, source: object) -> bool:
        if isinstance(source, bytes):
            return starts_like_a_model(io.BytesIO(source))
        if isinstance(source, Path):
            return source.is_file() and _is_model_file(source)
        model_proto = getattr(sys.modules.get("onnx"), "ModelProto", None)
        return model_proto is not None and isinstance(source, model_proto)

    def read(self, source: object, options: ReadOptions) -> SourceModel:
        from ferrule_onnx.reader import read_model  # noqa: PLC0415

        return read_model(source, options.state)

    def converters(self) -> ConverterMap:
        from ferrule_onnx.language_models import converters  # noqa: PLC0415
        from ferrule_onnx.opsets import known_converters  # noqa: PLC0415

        return ConverterMap(known_converters(), converters)

    def run(
        self, source: object, model: SourceModel, inputs: Mapping[str, Any], options: ReadOptions
    ) -> Mapping[str, Any]:
        from ferrule_onnx.oracle import run_model  # noqa: PLC0415

        return run_model(source, model.graph, inputs, options.outputs)


def _is_model_file(path: Path) -> bool:
    """A file that is named as a model is claimed unseen, so that its damage is reported."""
    if path.suffix.lower() == ".onnx":
        return True
    with path.open("rb") as file:
        return starts_like_a_model(file)


@hookimpl
def ferrule_frontends() -> list[Frontend]:
    """Offer the ONNX frontend."""
    return [OnnxFrontend()]
