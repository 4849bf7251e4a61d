"""From a file to a `SourceModel`, with its variables as state."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, field

from ferrule import ModelError
from ferrule.frontend import (
    ReadOptions,
    Rehearsal,
    SourceGraph,
    SourceInput,
    SourceModel,
    SourceNode,
    evaluate_source,
    needed_state,
    quoted,
    with_state,
)
from ferrule.ir import State
from ferrule_tflite.files import File
from ferrule_tflite.litert import Interpreter
from ferrule_tflite.translation import Scope, Translation


@dataclass(frozen=True)
class Model(SourceModel):
    """A model, with a way to run its file in LiteRT."""

    interpreter: Interpreter = field(kw_only=True)


def read_model(data: bytes, options: ReadOptions) -> Model:
    """The model in a file's bytes."""
    file, signature = File(data), options.frontend_options.get("signature")
    shared, subgraph = Translation(file), file.entry_point(signature)
    main = Scope(shared, subgraph)
    if not main.outputs:
        raise ModelError("the model has no outputs")
    unchanging = [
        SourceNode(variable, "READ_VARIABLE", [first], [variable])
        for variable, first in shared.first.items()
        if variable not in main.written
    ]
    nodes = [*shared.setup, *unchanging, *main.nodes]
    inputs = {}
    for name, tensor in zip(main.inputs, subgraph.inputs, strict=True):
        # Old files do not tell a scalar from a tensor of unknown rank.
        is_ranked = bool(tensor.shape) or tensor.record["has_rank"] or name not in options.shapes
        inputs[name] = SourceInput(tensor.type, ranked=is_ranked)
    output_names = [
        shared.new_name(name) if name in main.outputs[:place] else name
        for place, name in enumerate(main.outputs)
    ]
    indices = _shown_tensors(shared, main)
    indices |= {name: x.index for name, x in zip(output_names, subgraph.outputs, strict=False)}
    model = Model(
        SourceGraph(main.inputs, nodes, main.outputs, shared.constants),
        inputs,
        output_names=output_names,
        interpreter=Interpreter(file, signature, indices),
    )
    return _with_variables(model, shared.first, main.written, options) if main.written else model


def _shown_tensors(shared: Translation, main: Scope) -> dict[str, int]:
    """The index of each tensor that depends on an input. LiteRT may never fill in the others."""
    varying = set(main.inputs)
    for node in main.nodes:
        if not varying.isdisjoint(node.reads()):
            varying.update(filter(None, node.outputs))
    names = {shared.names.get(tensor, ""): tensor.index for tensor in main.subgraph.tensors}
    return {name: index for name, index in names.items() if name in varying}


def _with_variables(
    model: Model, first: Mapping[str, str], written: Mapping[str, str], options: ReadOptions
) -> Model:
    graph = model.graph
    if options.state != "auto":
        wanted = dataclasses.replace(graph, outputs=options.outputs or graph.outputs)
        if needed := needed_state(wanted, written):
            raise Rehearsal.refusal(needed, can_carry=True)
        return model
    needed = needed_state(graph, written)
    if missing := [variable for variable in needed if variable not in first]:
        raise ModelError(f"the variable {quoted(missing[0])} is read before it has a value")
    setup = dataclasses.replace(graph, inputs=[], outputs=[first[name] for name in needed])
    values = evaluate_source(setup, options, "ferrule-tflite")
    pairs = zip(needed, values, strict=True)
    return with_state(model, [State(name, written[name], value) for name, value in pairs])
