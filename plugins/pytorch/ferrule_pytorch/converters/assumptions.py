"""The nodes by which the frontend itself checks sizes, and chooses among traces of one model."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import sympy

from ferrule import ops
from ferrule.frontend import ConverterMap, Subgraph
from ferrule.ir import BOOL, Dim, Symbol, Value, dims, require
from ferrule_pytorch.shapes.expressions import to_dim

converters = ConverterMap()


@converters.add("ferrule::assume")
def assume(
    *inputs: Value,
    condition: sympy.Basic,
    unless: sympy.Basic,
    axes: Sequence[int | None],
    variables: Sequence[sympy.Symbol],
) -> list[Value]:
    """Each variable stands for one size of one input or, without an axis, for its value."""
    sizes = [
        ops.to_dim(x) if axis is None else x.shape[axis]
        for x, axis in zip(inputs, axes, strict=True)
    ]
    values = dict(zip(variables, sizes, strict=True))
    shown = [variable for variable in variables if variable in condition.free_symbols]
    found = " and ".join(f"{_escaped(variable)} = {{}}" for variable in shown)
    require(
        dims.any_of(to_dim(condition, values), to_dim(unless, values)),
        f"the model was traced for sizes where {_escaped(_written(condition))}"
        + (found and f", but {found}"),
        *(values[variable] for variable in shown),
    )
    return []


def _written(condition: sympy.Basic) -> str:
    if isinstance(condition, sympy.Or):
        return " or ".join(map(_written, condition.args))
    if condition.is_Relational:
        return f"{condition.lhs} {condition.rel_op} {condition.rhs}"
    return str(condition)


def _escaped(text: object) -> str:
    return str(text).replace("{", "(").replace("}", ")")


@converters.add("ferrule::size")
def size(*inputs: Value, expression: Dim, symbols: Mapping[Symbol, tuple[int, int]]) -> Value:
    """A dim of a recording. Each symbol is the size of one input along an axis, less an offset."""
    places = zip(inputs, symbols.items(), strict=True)
    values = {symbol: x.shape[axis] - offset for x, (symbol, (axis, offset)) in places}
    return ops.from_dims(dims.substitute(expression, values))


@converters.add("ferrule::special_case")
def special_case(
    *inputs: Value,
    condition: sympy.Basic,
    variables: Mapping[sympy.Symbol, tuple[int, int]],
    pins: Mapping[tuple[int, int], int],
    special: Subgraph,
    general: Subgraph,
) -> list[Value]:
    """Run `special` where the condition holds, which fixes the sizes of `pins`.

    A size is given by the position of its input and by its axis.
    """

    def pinned(index: int, x: Value) -> Value:
        return ops.reshape(x, [pins.get((index, axis), size) for axis, size in enumerate(x.shape)])

    sizes = {variable: inputs[index].shape[axis] for variable, (index, axis) in variables.items()}
    applies = to_dim(condition, sizes)
    return ops.if_else(
        ops.cast(ops.from_dims(applies), BOOL),
        lambda: special(*(pinned(index, x) for index, x in enumerate(inputs))),
        lambda: general(*inputs),
    )


@converters.add("ferrule::branch")
def branch(condition: Value, *, if_true: Subgraph, if_false: Subgraph) -> list[Value]:
    """Go on as the model's Python does after a question about data."""
    return ops.if_else(condition, if_true, if_false)


@converters.add("ferrule::first_call")
def first_call(has_started: Value, *inputs: Value, first: Subgraph, later: Subgraph) -> list[Value]:
    """Run the trace of the first call or that of the others. The last result is true."""
    results = ops.if_else(has_started, lambda: later(*inputs), lambda: first(*inputs))
    return [*results, ops.constant(True)]
