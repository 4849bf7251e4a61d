"""Ferrule compiles trained models to run at any input size on its own runtime."""

from ferrule.errors import DeviceError, FerruleError, InputError, ModelError, UnsupportedError
from ferrule.frontend.importing import import_model
from ferrule.ir import Graph
from ferrule.runtime.model import Model, compile  # noqa: A004
from ferrule.runtime.ports import Port

__all__ = [
    "DeviceError",
    "FerruleError",
    "Graph",
    "InputError",
    "Model",
    "ModelError",
    "Port",
    "UnsupportedError",
    "compile",
    "import_model",
]
