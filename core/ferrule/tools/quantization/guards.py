"""Keeping a NaN from being quantised to a fixed range, whose codes would make a number of it.

A range that is measured in each run needs no guard: its scale becomes NaN, and so does the result.
"""

from __future__ import annotations

from collections.abc import Collection

from ferrule import ops
from ferrule.errors import quoted
from ferrule.ir import INT64, Builder, Graph, Node, Value, dims, require
from ferrule.ir.copying import copy_graph
from ferrule.ops.basic.elementwise import Elementwise
from ferrule.ops.basic.movement import Movement
from ferrule.ops.nn.normalization import LayerNorm
from ferrule.ops.nn.pooling import Pool
from ferrule.ops.tensor.reduction import Reduce
from ferrule.tools.quantization.layers import find_layers

_TOTAL = ("add", "subtract", "multiply", "minimum", "maximum", "sigmoid", "tanh", "erf", "gelu")
"""The functions of activations and shortcuts, which give a number for any numbers."""


def guarded(graph: Graph, places: Collection[int]) -> Graph:
    """A copy in which a NaN that reaches a layer at these places of `find_layers` is an error.

    Most layers need no check, since they read only what earlier ones made of their codes.
    """
    graph = copy_graph(graph)
    layers = {layer.node: layer for at, layer in enumerate(find_layers(graph)) if at in places}
    clean: set[Value] = set()
    for node in list(graph.body):
        if (layer := layers.get(node)) and not _is_clean(layer.input, clean):
            with Builder(graph, before=node):
                _require_numbers(layer.input, layer.name)
        if layer or (_keeps_numbers(node) and all(_is_clean(x, clean) for x in node.inputs)):
            clean.update(node.outputs)
    return graph


def _is_clean(value: Value, clean: Collection[Value]) -> bool:
    return value in clean or value.is_literal


def _keeps_numbers(node: Node) -> bool:
    if isinstance(node.op, Elementwise):
        is_scaling = node.op.function == "divide" and node.inputs[1].is_literal
        return is_scaling or node.op.function in _TOTAL
    return isinstance(node.op, (Movement, Pool, Reduce, LayerNorm))


def _require_numbers(x: Value, layer: str) -> None:
    greatest = ops.reduce("max", x)
    has_nan = ops.to_dim(ops.cast(ops.is_nan(greatest), INT64), signed=False)
    name = quoted(layer).replace("{", "{{").replace("}", "}}")
    message = f"a NaN reaches the layer {name}, whose int8 codes cannot hold it"
    require(dims.equal(has_nan, 0), message)
