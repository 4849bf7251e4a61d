"""A frontend whose sources are `SourceModel`s, or files that start with `TOY`."""

import types
from pathlib import Path

import numpy as np

from ferrule import ops
from ferrule.frontend import (
    ConverterMap,
    Frontend,
    SourceGraph,
    SourceInput,
    SourceModel,
    SourceNode,
    hookimpl,
)
from ferrule.ir import FLOAT32, Symbol, TensorType, evaluate

VECTOR = SourceInput(TensorType(FLOAT32, (Symbol("n"),)))

converters = ConverterMap()
converters.add("Neg")(lambda x: -x)
converters.add("Add")(lambda a, b=None: a if b is None else a + b)
converters.add("Scale", since=3, until=9)(lambda x, *, by: x * by)
converters.add("Reshape")(lambda x, *, shape: ops.reshape(x, shape))
converters.add("Longer")(lambda x, *, than: ops.from_dims(x.shape[0]) > than)
converters.add("If")(lambda test, *, yes, no: ops.if_else(test, yes, no))
converters.add("Both")(lambda x, *, context: [x, -x if context.wants(1) else None])
converters.add("Crash")(lambda x: x.shape[99])


def node(op_type, inputs, output, *, version=None, body=None, **attributes):
    """A node named after its first output. Names are separated by spaces; `_` is left out."""
    reads, writes = ([None if n == "_" else n for n in text.split()] for text in (inputs, output))
    return SourceNode(f"/{writes[0]}", op_type, reads, writes, attributes, version, body)


def model(*nodes, inputs=None, outputs=("y",), constants=None):
    inputs = inputs or {"x": VECTOR}
    graph = SourceGraph(list(inputs), nodes, outputs, {} if constants is None else constants)
    return SourceModel(graph, inputs, {"maker": "toy"})


def run(graph, **feeds):
    results = evaluate(graph, {name: np.array(items, FLOAT32) for name, items in feeds.items()})
    return {name: array.tolist() for name, array in results.items()}


class Toy(Frontend):
    reads = "toys"

    def __init__(self, name="toy"):
        self.name = name

    def recognizes(self, source):
        data = source.read_bytes() if isinstance(source, Path) else source
        return data.startswith(b"TOY") if isinstance(data, bytes) else isinstance(data, SourceModel)

    def read(self, source, _options):
        return source if isinstance(source, SourceModel) else model(node("Neg", "x", "y"))

    def converters(self):
        return converters


def plugin(**hooks):
    """A module with these hook functions."""
    module = types.ModuleType("plugin")
    vars(module).update({name: hookimpl(function) for name, function in hooks.items()})
    return module


def offering(*frontends):
    return plugin(ferrule_frontends=lambda: frontends)
