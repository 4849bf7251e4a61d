"""Assertions, and the ops that give back their operand."""

from __future__ import annotations

from collections.abc import Sequence

from ferrule import ops
from ferrule.frontend import ConverterMap, SizeGuards, printable, quoted
from ferrule.ir import STRING, Value
from ferrule_tensorflow.operands import require_all, require_shape

TAKEN = "ferrule::taken"
"""The op that checks the predicate of a TensorFlow 1 branch."""

converters = ConverterMap()
SizeGuards.add_converters(converters)


@converters.add(
    "StopGradient", "PreventGradient", "Snapshot", "DeepCopy", "GuaranteeConst", ignores=["message"]
)
def identity(x: Value) -> Value:
    return x


@converters.add("EnsureShape")
def ensure_shape(x: Value, *, shape: Sequence[int | None] | None) -> Value:
    """From here on, the sizes that it gives are known."""
    if shape is None:
        return x
    own = (*x.shape, *[1] * len(shape))
    wanted = [size if given is None else given for given, size in zip(shape, own, strict=False)]
    require_shape(x, wanted, "tensor")
    return ops.reshape(x, wanted)


@converters.add("CheckNumerics", "CheckNumericsV2")
def check_numerics(x: Value, *, message: str) -> Value:
    require_all(ops.is_finite(x), f"{printable(message)}: the tensor has a NaN or an infinity")
    return x


@converters.add(TAKEN)
def taken(predicate: Value, *, side: bool, tensor: str) -> list[Value]:
    holds = ops.equal(predicate, side)
    require_all(holds, f"{quoted(tensor)} is within a branch that these inputs do not take")
    return []


@converters.add("Assert", ignores=["summarize"])
def assertion(condition: Value, data: Sequence[Value]) -> list[Value]:
    """The message has the constant strings among `data`."""
    texts = [item.constant for item in data if item.dtype == STRING]
    words = [printable(word) for text in texts if text is not None for word in text.flat]
    require_all(condition, " ".join(["an assertion of the model fails:", *words]).rstrip(":"))
    return []
