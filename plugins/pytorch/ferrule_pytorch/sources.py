"""From any source to a `SourceModel`."""

from __future__ import annotations

import dataclasses

import torch
from torch.export.graph_signature import InputKind, OutputKind

from ferrule.frontend import ReadOptions, SourceInput, SourceModel
from ferrule.ir import Symbol, TensorType
from ferrule_pytorch.decompositions import decomposed
from ferrule_pytorch.graphs import GraphReader
from ferrule_pytorch.tensors import element_type, to_array


def read_source(source, options: ReadOptions) -> SourceModel:
    """A first version: an `ExportedProgram` alone, with flat inputs and outputs."""
    program = decomposed(source, options.converters)
    graph = GraphReader(program.graph_module).read()
    state = program.state_dict | program.constants
    examples = {node.name: node.meta.get("val") for node in program.graph.nodes}
    inputs, constants = {}, dict(graph.constants)
    for spec in program.graph_signature.input_specs:
        name, example = spec.arg.name, examples.get(spec.arg.name)
        if spec.kind is not InputKind.USER_INPUT:
            constants[name] = to_array(state[spec.target])
        elif isinstance(example, torch.Tensor):
            shape = tuple(
                size if isinstance(size, int) else Symbol(str(size)) for size in example.shape
            )
            inputs[name] = SourceInput(TensorType(element_type(example.dtype), shape))
    specs = zip(program.graph_signature.output_specs, graph.outputs, strict=True)
    outputs = [name for spec, name in specs if spec.kind is OutputKind.USER_OUTPUT]
    graph = dataclasses.replace(graph, inputs=list(inputs), outputs=outputs, constants=constants)
    return SourceModel(graph, inputs, output_names=[f"output.{i}" for i in range(len(outputs))])
