"""The entry point. It is imported whenever any model is, so the rest is imported on demand."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, cast

from ferrule import ModelError
from ferrule.frontend import ConverterMap, Frontend, ReadOptions, SourceModel, hookimpl
from ferrule.ir import Array
from ferrule_tflite.schema import IDENTIFIER

if TYPE_CHECKING:
    from ferrule_tflite.reader import Model

FERRULE_API = 1


class TfliteFrontend(Frontend):
    """Reads the FlatBuffers of TensorFlow Lite and LiteRT."""

    name = "tflite"
    reads = ".tflite files, and their bytes"
    option_names = ("signature",)
    code_error = 1

    def recognizes(self, source: object) -> bool:
        if isinstance(source, Path) and source.is_file():
            with source.open("rb") as file:
                return source.suffix.lower() == ".tflite" or self.recognizes(file.read(8))
        return isinstance(source, bytes) and source[4:8] == IDENTIFIER

    def read(self, source: object, options: ReadOptions) -> SourceModel:
        from ferrule_tflite.reader import read_model  # noqa: PLC0415

        data = source.read_bytes() if isinstance(source, Path) and source.is_file() else source
        if not isinstance(data, bytes):
            raise ModelError(f"the tflite frontend reads only {self.reads}")
        return read_model(data, options)

    def converters(self) -> ConverterMap:
        from ferrule_tflite.converters import converters  # noqa: PLC0415

        return converters

    def run(
        self,
        source: object,  # noqa: ARG002
        model: SourceModel,
        inputs: Mapping[str, Array],
        options: ReadOptions,
    ) -> Mapping[str, Array]:
        outputs = options.outputs or model.output_names or ()
        return cast("Model", model).interpreter.run(inputs, outputs)

    def borrowing(self, model: SourceModel) -> contextlib.AbstractContextManager[object]:
        return cast("Model", model).interpreter.session()


@hookimpl
def ferrule_frontends() -> list[Frontend]:
    """Offer the frontend."""
    return [TfliteFrontend()]
