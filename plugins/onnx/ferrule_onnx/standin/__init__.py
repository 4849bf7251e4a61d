"""The names of ONNX Runtime's Python API, over Ferrule. `docs/onnx-runtime.md` is the guide."""

from ferrule_onnx.standin.binding import IOBinding
from ferrule_onnx.standin.descriptions import ModelMetadata, NodeArg
from ferrule_onnx.standin.environment import (
    disable_telemetry_events,
    enable_telemetry_events,
    get_build_info,
    get_version_string,
    preload_dlls,
    set_default_logger_severity,
    set_default_logger_verbosity,
    set_seed,
)
from ferrule_onnx.standin.options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
)
from ferrule_onnx.standin.providers import get_all_providers, get_available_providers, get_device
from ferrule_onnx.standin.session import InferenceSession
from ferrule_onnx.standin.values import OrtValue

__all__ = [
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "OrtValue",
    "RunOptions",
    "SessionOptions",
    "disable_telemetry_events",
    "enable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_build_info",
    "get_device",
    "get_version_string",
    "preload_dlls",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
    "set_seed",
]
