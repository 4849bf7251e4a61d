"""The ONNX frontend of Ferrule, and a stand-in for ONNX Runtime's Python API over it."""

import importlib
from typing import TYPE_CHECKING

from ferrule_onnx.installation import install as install

# Looking for plugins imports this package, and must not import the compiler.
if TYPE_CHECKING:
    from ferrule_onnx.standin import *  # noqa: F403
else:

    def __getattr__(name: str) -> object:
        if name == "__all__":
            return ["install", *_standin().__all__]
        if name.startswith("_") or name not in _standin().__all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(_standin(), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *_standin().__all__})

    def _standin() -> object:
        return importlib.import_module("ferrule_onnx.standin")
