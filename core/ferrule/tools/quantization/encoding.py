"""Restating layers over 8-bit codes.

Each operand becomes codes that are dequantised at once, as in a model that arrives quantised. The
rewrites then bring the layer to an integer op.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from ferrule import ops
from ferrule.ir import FLOAT32, INT64, Builder, Graph, Node, TensorType, Value
from ferrule.ir.copying import copy_graph
from ferrule.ops.basic.elementwise import Elementwise
from ferrule.ops.basic.movement import Reshape, Slice, Transpose
from ferrule.ops.nn.convolution import Conv
from ferrule.ops.nn.pooling import Pool
from ferrule.passes.rewrites.queries import array_of, fill_of
from ferrule.targets.rounding import is_conversion
from ferrule.tools.quantization.calibration import STEPS, Range
from ferrule.tools.quantization.layers import Layer, find_layers

CHOICE = "\0layer"
"""The input that `with_choice` adds."""

_HALF = STEPS // 2
_MIN_SCALE = 2.0**-60
"""The product of two such scales is still a normal float32."""


def quantized(graph: Graph, names: Collection[str], ranges: Mapping[int, Range]) -> Graph:
    """A copy of a graph with the named layers quantised.

    A layer's input is quantised to its range, by its place in `find_layers`, or else to the range
    that it has in each run.
    """
    graph, encoder = copy_graph(graph), _Encoder()
    layers = {place: layer for place, layer in enumerate(find_layers(graph)) if layer.name in names}
    shortcuts = _shortcuts(graph, [layers[place] for place in ranges])
    for place, layer in layers.items():
        x = layer.input
        with Builder(graph, before=layer.node):
            layer.node.inputs = encoder.operands(layer, ranges.get(place))
        for node in shortcuts.pop(x, ()):
            node.inputs = tuple(layer.input if item is x else item for item in node.inputs)
    return graph


def _shortcuts(graph: Graph, calibrated: Sequence[Layer]) -> dict[Value, list[Node]]:
    """The additions that carry a ReLU's result past convolutions, if nothing else reads it.

    Once they read its codes too, its floats are never stored.
    """
    order = {node: place for place, node in enumerate(graph.body)}
    convolutions = {layer.node for layer in calibrated if isinstance(layer.node.op, Conv)}
    found = {}
    for x in filter(_is_rectified, {node.inputs[0] for node in convolutions}):
        others = [node for node in x.users if node not in convolutions]
        first = min(order[node] for node in x.users if node in convolutions)
        if all(node.op == Elementwise("add") and order.get(node, 0) > first for node in others):
            found[x] = others
    return found


def with_choice(graph: Graph, names: Sequence[str], ranges: Mapping[int, Range]) -> Graph:
    """A copy in which the input `CHOICE`, an index into `names`, picks one to be quantised."""
    graph, encoder = copy_graph(graph), _Encoder()
    choice = Builder(graph).input(CHOICE, TensorType(INT64, ()))
    numbers = {name: number for number, name in enumerate(names)}

    def branch(layer: Layer, span: Range | None) -> None:
        node = layer.node
        with Builder(graph, before=node):
            (result,) = ops.if_else(
                ops.equal(choice, numbers[layer.name]),
                lambda: [ops.apply(node.op, *encoder.operands(layer, span))],
                lambda: [ops.apply(node.op, *node.inputs)],
            )
        node.output.replace_with(result)
        node.remove()

    for place, layer in enumerate(find_layers(graph)):
        if layer.name in numbers:
            branch(layer, ranges.get(place))
    return graph


class _Encoder:
    """Builds layers' operands. Weights that several share are quantised once."""

    def __init__(self) -> None:
        self._weights: dict[tuple[Value, tuple[int, ...]], tuple[Value, Value]] = {}

    def operands(self, layer: Layer, span: Range | None) -> tuple[Value, Value]:
        """What the layer's operands are once they have been rounded to codes."""
        key = layer.weights, layer.weight_axes
        if key not in self._weights:
            self._weights[key] = _weight_codes(*key)
        weights, x = ops.dequantize(*self._weights[key], None, FLOAT32), layer.input
        if span:
            x = _in_range(x, *(ops.constant(end, FLOAT32) for end in span))
        elif isinstance(layer.node.op, Conv):
            x = _around_zero(x, layer.input_axes)
        elif layer.input_axes:
            low = ops.reduce("min", x, layer.input_axes, keepdims=True)
            high = ops.reduce("max", x, layer.input_axes, keepdims=True)
            x = _in_range(x, ops.minimum(low, 0), ops.maximum(high, 0))
        return (x, weights) if layer.place else (weights, x)


def _weight_codes(weights: Value, axes: tuple[int, ...]) -> tuple[Value, Value]:
    """Codes from -127 to 127, and a scale for each channel."""
    array = array_of(weights)
    scale = np.maximum(np.abs(array).max(axes, keepdims=True) / _HALF, _MIN_SCALE)
    codes = np.rint(array / scale).astype(np.int8)
    return ops.constant(codes, name=weights.name), ops.constant(scale, FLOAT32)


def _in_range(x: Value, low: Value, high: Value) -> Value:
    scale = ops.maximum(high / STEPS - low / STEPS, _MIN_SCALE)
    return _rounded(x, scale, ops.quantize(-low, scale, None, np.uint8))


def _around_zero(x: Value, axes: tuple[int, ...]) -> Value:
    """For a convolution, whose images must all have one zero point."""
    reach, zero = ops.reduce("max", x, axes, keepdims=True), 0
    if not _is_rectified(x):
        reach, zero = ops.maximum(reach, -ops.reduce("min", x, axes, keepdims=True)), _HALF + 1
    scale = ops.maximum(reach / (STEPS - zero), _MIN_SCALE)
    return _rounded(x, scale, ops.constant(zero, np.uint8))


def _rounded(x: Value, scale: Value, zero: Value) -> Value:
    codes = ops.quantize(x * (1 / scale), 1, zero, np.uint8)
    return ops.dequantize(codes, scale, zero, FLOAT32)


def _is_rectified(x: Value) -> bool:
    """Whether a tensor comes from a ReLU, by steps that cannot make it negative."""
    while (node := x.producer) is not None and node.inputs:
        x, *others = node.inputs
        is_bounded = any(fill is not None and fill >= 0 for fill in map(fill_of, others))
        if node.op == Elementwise("maximum") and is_bounded:
            return True
        is_capped = node.op == Elementwise("minimum") and is_bounded
        if not (
            is_capped
            or isinstance(node.op, (Pool, Reshape, Slice, Transpose))
            or is_conversion(node)
        ):
            break
    return False
