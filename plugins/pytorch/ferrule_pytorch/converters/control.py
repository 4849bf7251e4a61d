"""Branches and loops: the higher-order operators, whose bodies are graphs."""

from __future__ import annotations

from collections.abc import Sequence

from ferrule import ops
from ferrule.frontend import ConverterMap, Subgraph
from ferrule.ir import BOOL, FLOAT64, INT64, DType, Operand, Value, dims, require
from ferrule_pytorch.semantics.promotion import converted

converters = ConverterMap()


def _values(operands: Sequence[Operand]) -> list[Value]:
    """Sizes and Python's numbers pass into a body as scalars."""
    dtypes: dict[type, DType] = {bool: BOOL, float: FLOAT64}
    return [
        item if isinstance(item, Value) else converted(item, dtypes.get(type(item), INT64))
        for item in operands
    ]


@converters.add("higher_order::cond")
def cond(
    predicate: Operand, if_true: Subgraph, if_false: Subgraph, operands: Sequence[Operand]
) -> list[Value]:
    values = _values(operands)
    return ops.if_else(
        converted(predicate, BOOL), lambda: if_true(*values), lambda: if_false(*values)
    )


@converters.add("higher_order::while_loop")
def while_loop(
    condition: Subgraph, body: Subgraph, carried: Sequence[Operand], closure: Sequence[Operand]
) -> list[Value]:
    initial, fixed = _values(carried), _values(closure)

    def step(*values: Value) -> list[Value]:
        results = body(*values, *fixed)
        return [*condition(*results, *fixed), *results]

    return ops.while_loop(condition(*initial, *fixed)[0], initial, step)


@converters.add("higher_order::scan")
def scan(
    body: Subgraph, carried: Sequence[Operand], inputs: Sequence[Value], closure: Sequence[Operand]
) -> list[Value]:
    """`body` takes the carried values and a row of each input. Its other results are stacked."""
    initial, fixed, length = _values(carried), _values(closure), inputs[0].shape[0]
    for x in inputs:
        require(
            dims.equal(x.shape[0], length), "cannot loop over {} with {} steps", x.shape, length
        )
    count = len(initial)

    def step(index: Value, *values: Value) -> list[Value]:
        results = body(*values[:count], *(ops.gather(x, index) for x in inputs), *fixed)
        return [*results[:count], *map(ops.sequence_insert, values[count:], results[count:])]

    histories = [ops.sequence() for _ in body.graph.outputs[count:]]
    results = ops.for_loop(length, [*initial, *histories], step)
    stacks = [ops.sequence_concat(items, 0, stack=True) for items in results[count:]]
    return [*results[:count], *(ops.reshape(x, [length, *x.shape[1:]]) for x in stacks)]


@converters.add("higher_order::map_impl")
def map_rows(body: Subgraph, inputs: Sequence[Value], closure: Sequence[Operand]) -> list[Value]:
    return scan(body, [], inputs, closure)
