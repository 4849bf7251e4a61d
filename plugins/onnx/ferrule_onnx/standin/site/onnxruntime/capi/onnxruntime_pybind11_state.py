"""Every name, with the exceptions."""

from ferrule_onnx.standin import *
from ferrule_onnx.standin.errors import *
