"""Storing a cache of keys and values in 16 bits.

The type is bfloat16. Float16 has more digits, but nothing bounds what a model puts in its cache,
and a key beyond 65,504 would overflow.
"""

from __future__ import annotations

import dataclasses

from ferrule import ops
from ferrule.ir import FLOAT32, Builder, Graph, State, TensorType, Value, as_dtype
from ferrule.ir.copying import copy_graph
from ferrule.ops.basic.casting import recast
from ferrule.ops.basic.movement import Broadcast, Concat, Reshape, Slice, Transpose
from ferrule.ops.nn.attention import Attention, attends_to
from ferrule.passes.dead_code import replace

_MOVING = (Concat, Reshape, Transpose, Slice, Broadcast)


def with_narrow_cache(graph: Graph) -> Graph:
    """A copy in which the state that only attention reads is bfloat16, and so is that attention."""
    graph, bfloat16 = copy_graph(graph), as_dtype("bfloat16")
    narrow: set[Value] = set()
    for index, state in enumerate(graph.state):
        if (values := _cached(graph, state)) and state.first is not None:
            graph.state[index] = dataclasses.replace(state, first=state.first.astype(bfloat16))
        narrow |= values
    for value in narrow:
        value.retype(TensorType(bfloat16, value.shape))
    for node in [node for node in graph.body if not narrow.isdisjoint(node.inputs)]:
        with Builder(graph, before=node):
            if isinstance(node.op, Attention):
                operands = (recast(x, bfloat16) if x.dtype == FLOAT32 else x for x in node.inputs)
                replace(node, (recast(ops.apply(node.op, *operands), FLOAT32),))
            else:
                node.inputs = tuple(ops.cast(x, bfloat16) for x in node.inputs)
    return graph


def _cached(graph: Graph, state: State) -> set[Value]:
    """The values that hold a state's elements, if those are keys or values. Otherwise none."""
    before, after = graph.inputs[state.input], graph.outputs[state.output]
    found, waiting, is_attended_to = {before}, [before], False
    while waiting:
        value = waiting.pop()
        for user, count in value.users.items():
            if user is graph.body.terminator and value is after and count == 1:
                continue
            if user.block is not graph.body:
                return set()
            if attends_to(user, value):
                is_attended_to = True
            elif not isinstance(user.op, _MOVING):
                return set()
            elif user.output not in found:
                found.add(user.output)
                waiting.append(user.output)
    return found if is_attended_to and after in found and before.dtype == FLOAT32 else set()
