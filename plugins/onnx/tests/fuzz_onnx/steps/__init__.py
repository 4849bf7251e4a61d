"""The steps that a random model is made of. Each takes a `Sketch`, and returns new tensors."""

from fuzz_onnx.steps import control, layers, movement, quantized, single
from fuzz_onnx.steps.table import STEPS

__all__ = ["STEPS", "control", "layers", "movement", "quantized", "single"]
