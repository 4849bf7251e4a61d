"""Finding distinct elements."""

from __future__ import annotations

from ferrule import ops
from ferrule.frontend import ConverterMap
from ferrule.ir import STRING, Value
from ferrule_onnx.text import RankStrings

converters = ConverterMap()


@converters.add("Unique", since=11)
def unique(x: Value, *, axis: int | None = None, sorted: int = 1) -> list[Value]:  # noqa: A002
    if axis is None:
        x, axis = ops.flatten(x), 0
    if x.dtype != STRING:
        return list(ops.unique(x, axis, ascending=bool(sorted)))
    _, first, *others = ops.unique(ops.apply(RankStrings(), x), axis, ascending=bool(sorted))
    return [ops.gather(x, first, axis), first, *others]
