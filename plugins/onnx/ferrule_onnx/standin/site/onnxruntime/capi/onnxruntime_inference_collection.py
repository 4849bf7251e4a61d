"""Every name, with the base class of sessions."""

from ferrule_onnx.standin import *

Session = InferenceSession
