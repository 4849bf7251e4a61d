"""The operators that the frontend adds to a job whose sizes `shapes` changes."""

from __future__ import annotations

from collections.abc import Mapping

from ferrule import UnsupportedError, ops
from ferrule.frontend import ConverterMap
from ferrule.ir import Dim, Symbol, Value, dims, require
from ferrule_oneflow.formulas import ASSUMPTION, REFUSAL, SIZE, UNCHANGED

converters = ConverterMap()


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


@converters.add(UNCHANGED)
def unchanged(x: Value, *, sizes: Mapping[int, int], reason: str) -> Value:
    if any(x.shape[axis] != size for axis, size in sizes.items()):
        raise UnsupportedError(reason)
    return x


@converters.add(REFUSAL)
def refusal(*_operands: Value | None, reason: str) -> Value:
    raise UnsupportedError(reason)
