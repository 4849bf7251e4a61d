"""Branches, loops, variables and tables. `translation.py` has resolved the resources."""

from __future__ import annotations

from collections.abc import Sequence

from ferrule import ModelError, ops
from ferrule.frontend import ConverterMap, Subgraph
from ferrule.ir import INT64, Value

verbatim = ConverterMap()


@verbatim.add("IF")
def branch(
    condition: Value, *operands: Value, then_graph: Subgraph, else_graph: Subgraph
) -> list[Value]:
    return ops.if_else(
        ops.reshape(condition, []), lambda: then_graph(*operands), lambda: else_graph(*operands)
    )


@verbatim.add("WHILE")
def loop(*operands: Value, cond_graph: Subgraph, body_graph: Subgraph) -> list[Value]:
    """What the body passes on untouched, such as weights, is not carried and so stays constant."""
    ends = body_graph.graph.inputs, body_graph.graph.outputs
    if any(len(names) != len(operands) for names in ends):
        raise ModelError(f"its body does not take and return {len(operands)} values")
    changing = [place for place, (old, new) in enumerate(zip(*ends, strict=True)) if old != new]

    def among_operands(carried: Sequence[Value]) -> list[Value]:
        given = dict(zip(changing, carried, strict=True))
        return [given.get(place, operand) for place, operand in enumerate(operands)]

    def step(*carried: Value) -> list[Value]:
        results = body_graph(*among_operands(carried))
        return [*cond_graph(*results), *(results[place] for place in changing)]

    (starts,) = cond_graph(*operands)
    return among_operands(ops.while_loop(starts, [operands[place] for place in changing], step))


@verbatim.add("STABLEHLO_COMPOSITE")
def call(*operands: Value, body_graph: Subgraph) -> list[Value]:
    return body_graph(*operands)


@verbatim.add("ASSIGN_VARIABLE", "HASHTABLE_IMPORT", "READ_VARIABLE")
def pass_on(*values: Value) -> tuple[Value, ...]:
    return values


@verbatim.add("HASHTABLE_FIND")
def find(keys: Value, values: Value, queries: Value, default: Value) -> Value:
    """A key that is missing has the position -1, where the default is put."""
    return ops.gather(ops.concat([values, ops.reshape(default, [1])], 0), ops.lookup(keys, queries))


@verbatim.add("HASHTABLE_SIZE")
def count_keys(keys: Value, _values: Value) -> Value:
    """A key that is given twice finds only one of its places."""
    is_found = ops.equal(ops.lookup(keys, keys), ops.iota(keys.size))
    return ops.reduce("sum", ops.cast(is_found, INT64), keepdims=True)
