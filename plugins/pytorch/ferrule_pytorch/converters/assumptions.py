"""The nodes by which the frontend itself checks sizes, and chooses among traces of one model."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import sympy

from ferrule import ops
from ferrule.frontend import ConverterMap, Subgraph
from ferrule.ir import BOOL, Value, dims, require
from ferrule_pytorch.expressions import to_dim

converters = ConverterMap()


@converters.add("ferrule::assume")
def assume(
    *inputs: Value,
    condition: sympy.Basic,
    axes: Sequence[int | None],
    variables: Sequence[sympy.Symbol],
) -> list[Value]:
    """Each variable stands for one size of one input or, without an axis, for its value."""
    sizes = [
        ops.to_dim(x) if axis is None else x.shape[axis]
        for x, axis in zip(inputs, axes, strict=True)
    ]
    found = " and ".join(f"{_escaped(variable)} = {{}}" for variable in variables)
    require(
        to_dim(condition, dict(zip(variables, sizes, strict=True))),
        f"the model was traced for sizes where {_escaped(_written(condition))}"
        + (found and f", but {found}"),
        *sizes,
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


@converters.add("ferrule::special_case")
def special_case(
    *inputs: Value, pins: Mapping[tuple[int, int], int], special: Subgraph, general: Subgraph
) -> list[Value]:
    """Run `special` where the sizes at each (input, axis) of `pins` have their values."""

    def pinned(index: int, x: Value) -> Value:
        return ops.reshape(x, [pins.get((index, axis), size) for axis, size in enumerate(x.shape)])

    applies = dims.all_of(
        *(dims.equal(inputs[index].shape[axis], size) for (index, axis), size in pins.items())
    )
    return ops.if_else(
        ops.cast(ops.from_dims(applies), BOOL),
        lambda: special(*(pinned(index, x) for index, x in enumerate(inputs))),
        lambda: general(*inputs),
    )
