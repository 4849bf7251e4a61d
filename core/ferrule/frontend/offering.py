"""How a frontend offers what its source keeps between calls."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import TypeVar

from ferrule.frontend.driver import build_graph
from ferrule.frontend.plugin import ReadOptions
from ferrule.frontend.schedule import Scheduler
from ferrule.frontend.source import SourceGraph, SourceInput, SourceModel
from ferrule.frontend.survey import chosen_outputs
from ferrule.ir import Array, Shape, State, TensorType, evaluate

_Model = TypeVar("_Model", bound=SourceModel)


def needed_state(graph: SourceGraph, following: Mapping[str, str]) -> list[str]:
    """The tensors that outlast a call, and that a graph's outputs need now or in a later call.

    `following` maps each tensor that outlasts a call to the one that takes its place in the next.
    """
    needed: list[str] = []
    while True:
        outputs = [*graph.outputs, *(following[name] for name in needed)]
        free = set(Scheduler()(dataclasses.replace(graph, outputs=outputs)).free)
        found = [name for name in following if name in free]
        if found == needed:
            return needed
        needed = found


def evaluate_source(graph: SourceGraph, options: ReadOptions, plugin: str) -> list[Array]:
    """The outputs of a graph without inputs, such as one that gives variables their first values.

    Messages call the frontend `plugin`.
    """
    plain = ReadOptions(converters=options.converters)
    results = evaluate(
        build_graph(SourceModel(graph, {}), plain, name="the model", plugin=plugin), {}
    )
    return [results[name] for name in graph.outputs]


def with_state(
    model: _Model, state: Sequence[State], shapes: Mapping[str, Shape] | None = None
) -> _Model:
    """A model with an input and an output for each state, except those that no result needs.

    Args:
        model: Its inputs and outputs are those that callers see.
        state: Each names a tensor that the nodes read and none of them writes, and the tensor that
            is its next value. It must have a `first` value.
        shapes: Those of the states that have a free axis. The others have their first value's.
    """
    graph, outputs = model.graph, chosen_outputs(model, None)
    needed = needed_state(graph, {item.input: item.output for item in state})
    inputs, offered = dict(model.inputs), list(model.state)
    for item in (item for item in state if item.input in needed):
        assert item.first is not None
        shape = (shapes or {}).get(item.input, item.first.shape)
        inputs[item.input] = SourceInput(TensorType(item.first.dtype, shape))
        name = f"{item.input}.next"
        while name in outputs:
            name += "'"
        outputs[name] = item.output
        offered.append(dataclasses.replace(item, output=name))
    if not needed:
        return model
    graph = dataclasses.replace(
        graph, inputs=[*graph.inputs, *needed], outputs=list(outputs.values())
    )
    return dataclasses.replace(
        model, graph=graph, inputs=inputs, output_names=list(outputs), state=offered
    )
