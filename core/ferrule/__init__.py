"""Ferrule compiles trained models to run at any input size on its own runtime."""

import importlib
from typing import TYPE_CHECKING

from ferrule.errors import DeviceError, FerruleError, InputError, ModelError, UnsupportedError

# Each name is imported on first use: the command line's help needs none, and `load` needs few.
_HOMES = {
    "Decoder": "ferrule.generation.decoder",
    "Graph": "ferrule.ir",
    "Model": "ferrule.runtime.model",
    "Port": "ferrule.runtime.ports",
    "QuantizedModel": "ferrule.tools.quantization",
    "Report": "ferrule.tools.verification",
    "Session": "ferrule.runtime.session",
    "compile": "ferrule.runtime.model",
    "import_model": "ferrule.frontend.importing",
    "load": "ferrule.runtime.model",
    "quantize": "ferrule.tools.quantization",
    "verify": "ferrule.tools.verification",
}

if TYPE_CHECKING:
    from ferrule.frontend.importing import import_model
    from ferrule.generation.decoder import Decoder
    from ferrule.ir import Graph
    from ferrule.runtime.model import Model, compile, load  # noqa: A004
    from ferrule.runtime.ports import Port
    from ferrule.runtime.session import Session
    from ferrule.tools.quantization import QuantizedModel, quantize
    from ferrule.tools.verification import Report, verify
else:

    def __getattr__(name: str) -> object:
        if name in _HOMES:
            globals()[name] = getattr(importlib.import_module(_HOMES[name]), name)
            return globals()[name]
        if name in ("frontend", "ir", "ops"):
            return importlib.import_module(f"{__name__}.{name}")
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


__all__ = [
    "Decoder",
    "DeviceError",
    "FerruleError",
    "Graph",
    "InputError",
    "Model",
    "ModelError",
    "Port",
    "QuantizedModel",
    "Report",
    "Session",
    "UnsupportedError",
    "compile",
    "import_model",
    "load",
    "quantize",
    "verify",
]
