"""Ferrule compiles trained models to run at any input size on its own runtime."""

from typing import TYPE_CHECKING

from ferrule.errors import DeviceError, FerruleError, InputError, ModelError, UnsupportedError
from ferrule.lazy import lazy_names

# Each name is imported on first use: the command line's help needs none, and `load` needs few.
_HOMES = {
    "Decoder": "ferrule.generation.decoder",
    "Graph": "ferrule.ir",
    "Model": "ferrule.runtime.model",
    "Port": "ferrule.runtime.ports",
    "QuantizedModel": "ferrule.tools.quantization",
    "Report": "ferrule.tools.verification",
    "Session": "ferrule.runtime.session",
    "compile": "ferrule.runtime.making",
    "frontend": "ferrule.frontend",
    "import_model": "ferrule.frontend.importing",
    "ir": "ferrule.ir",
    "load": "ferrule.runtime.making",
    "ops": "ferrule.ops",
    "quantize": "ferrule.tools.quantization",
    "verify": "ferrule.tools.verification",
}

if TYPE_CHECKING:
    from ferrule.frontend.importing import import_model
    from ferrule.generation.decoder import Decoder
    from ferrule.ir import Graph
    from ferrule.runtime.making import compile, load  # noqa: A004
    from ferrule.runtime.model import Model
    from ferrule.runtime.ports import Port
    from ferrule.runtime.session import Session
    from ferrule.tools.quantization import QuantizedModel, quantize
    from ferrule.tools.verification import Report, verify
else:
    __getattr__, __dir__ = lazy_names(globals(), _HOMES)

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
