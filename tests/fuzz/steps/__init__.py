"""The steps that a random graph is made of. Each takes a `Draw`, and returns new values."""

from fuzz.steps import control, host, layers, movement, quantized, single, spellings
from fuzz.steps.table import STEPS

__all__ = ["STEPS", "control", "host", "layers", "movement", "quantized", "single", "spellings"]
