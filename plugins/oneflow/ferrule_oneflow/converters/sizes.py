"""The operators that the frontend adds to a job whose sizes `shapes` changes."""

from __future__ import annotations

from collections.abc import Mapping

from ferrule import ops
from ferrule.frontend import ConverterMap, SizeGuards
from ferrule.ir import Dim, Symbol, Value, dims, require
from ferrule_oneflow.formulas import ASSUMPTION, SIZE

converters = ConverterMap()
SizeGuards.add_converters(converters)


def _sizes(tensors: tuple[Value, ...], axes: Mapping[Symbol, int]) -> dict[Symbol, Dim]:
    return {symbol: x.shape[axis] for x, (symbol, axis) in zip(tensors, axes.items(), strict=True)}


@converters.add(SIZE)
def size(*tensors: Value, formula: Dim, axes: Mapping[Symbol, int]) -> Value:
    return ops.from_dims(dims.substitute(formula, _sizes(tensors, axes)))


@converters.add(ASSUMPTION)
def assumption(
    *tensors: Value, formula: Dim, axes: Mapping[Symbol, int], reason: str
) -> list[Value]:
    sizes = _sizes(tensors, axes)
    text = reason.replace("{", "(").replace("}", ")")
    message = f"the model was not traced for the sizes {{}}: {text}"
    require(dims.substitute(formula, sizes), message, tuple(sizes.values()))
    return []
