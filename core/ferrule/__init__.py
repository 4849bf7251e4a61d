"""Ferrule compiles trained models to run at any input size on its own runtime."""

from ferrule.errors import DeviceError, FerruleError, InputError, ModelError, UnsupportedError
from ferrule.frontend.importing import import_model
from ferrule.ir import Graph

__all__ = [
    "DeviceError",
    "FerruleError",
    "Graph",
    "InputError",
    "ModelError",
    "UnsupportedError",
    "import_model",
]
