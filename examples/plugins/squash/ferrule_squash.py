"""Teaches the ONNX frontend a custom operator: the activation of capsule networks."""

from ferrule import ops
from ferrule.frontend import ConverterMap, hookimpl
from ferrule.ir import Value

FERRULE_API = 1

converters = ConverterMap()


@converters.add("com.acme::Squash", since=1)
def squash(x: Value, *, axis: int = -1) -> Value:
    """Each vector along `axis` keeps its direction, and its length `n` becomes `n² / (1 + n²)`."""
    squares = ops.reduce("sum", x * x, [axis], keepdims=True)
    return x * (ops.sqrt(squares) / (1 + squares))


@hookimpl
def ferrule_converters(frontend: str) -> ConverterMap | None:
    """Offer the converter to the ONNX frontend alone."""
    return converters if frontend == "onnx" else None
