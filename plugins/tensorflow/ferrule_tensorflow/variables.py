"""The variables that a call changes and a later call reads, as a model's state."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import NamedTuple, TypeVar

from ferrule.frontend import SourceModel, SourceNode, with_state
from ferrule.ir import UNKNOWN, Shape, State
from ferrule_tensorflow.tensors import Sizes
from ferrule_tensorflow.translation import Constants

_Model = TypeVar("_Model", bound=SourceModel)


class Variable(NamedTuple):
    """What a variable is called, and the sizes that it is declared with, if it has a rank."""

    name: str
    sizes: Sizes | None


def with_variables(
    model: _Model,
    constants: Constants,
    variables: Mapping[str, Variable],
    following: Mapping[str, str],
) -> _Model:
    """A model with some of its `constants` as state. Both mappings go by their names."""
    graph = model.graph
    taken = {*graph.inputs, *constants, *(x for node in graph.nodes for x in node.outputs)}
    state, shapes, reads = list[State](), dict[str, Shape](), list[SourceNode]()
    for handle, after in following.items():
        (name, sizes), first = variables[handle], constants[handle].copy()
        while name in taken:
            name += "'"
        taken.add(name)
        declared = [None] * first.ndim if sizes is None else sizes
        shapes[name] = tuple(UNKNOWN if size is None else size for size in declared)
        state.append(State(name, after, first))
        reads.append(SourceNode(name, "ReadVariableOp", [name], [handle]))
    constants = constants.without(following)
    graph = dataclasses.replace(graph, nodes=[*reads, *graph.nodes], constants=constants)
    return with_state(dataclasses.replace(model, graph=graph), state, shapes)
