"""The entry point. It does not import TensorFlow until a model is read."""

from __future__ import annotations

import contextlib
import importlib.util
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ferrule import UnsupportedError
from ferrule.frontend import ConverterMap, Frontend, ReadOptions, SourceModel, hookimpl
from ferrule.ir import Array
from ferrule_tensorflow.formats import format_of, kind_of

# ruff: noqa: PLC0415

FERRULE_API = 1


class TensorFlowFrontend(Frontend):
    """Reads TensorFlow and Keras models."""

    name = "tensorflow"
    reads = "GraphDef, .pb and .pbtxt files, SavedModel, tf.function, Keras 3, .keras and .h5 files"
    option_names = ("signature",)

    def recognizes(self, source: object) -> bool:
        found = format_of(source) if isinstance(source, (Path, bytes)) else kind_of(source)
        return found is not None

    def read(self, source: object, options: ReadOptions) -> SourceModel:
        _require_tensorflow()
        from ferrule_tensorflow.sources import read_source

        return read_source(source, options)

    def converters(self) -> ConverterMap:
        from ferrule_tensorflow.converters import all_converters

        return all_converters()

    def run(
        self,
        source: object,  # noqa: ARG002
        model: SourceModel,
        inputs: Mapping[str, Any],
        options: ReadOptions,
    ) -> Mapping[str, Any]:
        from ferrule_tensorflow.programs import TensorFlowModel

        assert isinstance(model, TensorFlowModel)
        return model.run(inputs, options.outputs)

    def borrowing(self, model: SourceModel) -> contextlib.AbstractContextManager[object]:
        from ferrule_tensorflow.programs import TensorFlowModel

        assert isinstance(model, TensorFlowModel)
        return model.program.borrowing(model.written)

    def owns(self, value: object) -> bool:
        tf = sys.modules.get("tensorflow")
        return tf is not None and isinstance(value, (tf.Tensor, tf.Variable))

    def as_array(self, tensor: Any) -> Array:
        from ferrule_tensorflow.tensors import to_array

        return to_array(tensor)

    def from_array(self, array: Array) -> object:
        from ferrule_tensorflow.tensors import to_tensor

        return to_tensor(array)


def _require_tensorflow() -> None:
    if not sys.modules.get("tensorflow") and importlib.util.find_spec("tensorflow") is None:
        raise UnsupportedError(
            "reading this model takes TensorFlow, which is not installed. Any of its "
            "distributions will do, such as:\n  pip install tensorflow"
        )


@hookimpl
def ferrule_frontends() -> list[Frontend]:
    """Offer the TensorFlow frontend."""
    return [TensorFlowFrontend()]
