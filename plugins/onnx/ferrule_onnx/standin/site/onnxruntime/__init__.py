"""Ferrule's stand-in for ONNX Runtime, under that name."""

import pkgutil

from ferrule_onnx.standin import *
from onnxruntime import capi

__version__ = get_version_string()

# Where ONNX Runtime is installed, its tools in pure Python, such as `quantization`, still import.
__path__ = pkgutil.extend_path(__path__, __name__)
