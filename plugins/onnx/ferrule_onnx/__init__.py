"""The ONNX frontend of Ferrule, and the everyday part of ONNX Runtime's Python API over it."""

import importlib
from typing import TYPE_CHECKING

# Looking for plugins imports this package, and must not import `onnx`.
_HOMES = {
    "ExecutionMode": "ferrule_onnx.session_options",
    "GraphOptimizationLevel": "ferrule_onnx.session_options",
    "InferenceSession": "ferrule_onnx.session",
    "ModelMetadata": "ferrule_onnx.session",
    "NodeArg": "ferrule_onnx.session",
    "SessionOptions": "ferrule_onnx.session_options",
    "get_available_providers": "ferrule_onnx.session_options",
}

if TYPE_CHECKING:
    from ferrule_onnx.session import InferenceSession, ModelMetadata, NodeArg
    from ferrule_onnx.session_options import (
        ExecutionMode,
        GraphOptimizationLevel,
        SessionOptions,
        get_available_providers,
    )
else:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(_HOMES[name]), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


__all__ = [
    "ExecutionMode",
    "GraphOptimizationLevel",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "SessionOptions",
    "get_available_providers",
]
