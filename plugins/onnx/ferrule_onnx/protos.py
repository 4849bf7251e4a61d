"""ONNX's message classes, without the rest of its package.

`import onnx` loads a large extension and ml_dtypes, which together can take longer than compiling a
model. Reading one needs only the module that protobuf generated, so that is run on its own.
Protobuf keeps one descriptor for each message, and so a later `import onnx` finds the same ones.
"""

from __future__ import annotations

import importlib
import importlib.machinery
import importlib.util
import sys
from types import ModuleType
from typing import TYPE_CHECKING

__all__ = [
    "AttributeProto",
    "FunctionProto",
    "GraphProto",
    "ModelProto",
    "NodeProto",
    "OperatorSetIdProto",
    "SparseTensorProto",
    "TensorProto",
    "TensorShapeProto",
    "TypeProto",
]


def _messages() -> ModuleType:
    package = None if "onnx" in sys.modules else importlib.util.find_spec("onnx")
    folders = package.submodule_search_locations if package else None
    spec = importlib.machinery.PathFinder.find_spec("onnx_ml_pb2", folders) if folders else None
    if spec is None or spec.loader is None:
        return importlib.import_module("onnx")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


if TYPE_CHECKING:
    from onnx import (
        AttributeProto,
        FunctionProto,
        GraphProto,
        ModelProto,
        NodeProto,
        OperatorSetIdProto,
        SparseTensorProto,
        TensorProto,
        TensorShapeProto,
        TypeProto,
    )
else:
    _module = _messages()
    globals().update({name: getattr(_module, name) for name in __all__})
