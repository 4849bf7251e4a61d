"""Making `import onnxruntime` give the stand-in.

A folder with a package and a distribution of that name goes to the front of `sys.path`. So
`importlib` finds them as it would any others, and so do the workers that `multiprocessing` spawns.
"""

from __future__ import annotations

import importlib
import sys
import warnings
from pathlib import Path
from types import ModuleType

_SITE = Path(__file__).with_name("standin") / "site"
_NAME = "onnxruntime"


def install() -> None:
    """Make `import onnxruntime` give Ferrule's stand-in from now on, in this process.

    Call it before importing the packages that use ONNX Runtime.
    """
    if (loaded := sys.modules.get(_NAME)) is not None and is_standin(loaded):
        return
    if loaded is not None:
        warnings.warn(
            "onnxruntime was imported before ferrule_onnx.install(), "
            "so the modules that imported it still use ONNX Runtime",
            stacklevel=2,
        )
    for name in [name for name in sys.modules if name.partition(".")[0] == _NAME]:
        del sys.modules[name]
    sys.path.insert(0, str(_SITE))
    importlib.import_module(_NAME)


def is_standin(module: ModuleType) -> bool:
    """Whether a module called `onnxruntime` is the stand-in."""
    return Path(getattr(module, "__file__", None) or "").is_relative_to(_SITE)
