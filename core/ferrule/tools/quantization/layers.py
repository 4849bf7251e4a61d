"""Finding the layers of a graph that can be quantised."""

from __future__ import annotations

import difflib
import functools
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

import numpy as np

from ferrule import ops
from ferrule.errors import InputError, quoted
from ferrule.ir import FLOAT32, Builder, Graph, Node, Value, dims
from ferrule.ir.copying import copy_graph
from ferrule.ir.dtypes import is_half
from ferrule.ops.basic.casting import recast
from ferrule.ops.linalg.products import MatMul
from ferrule.ops.nn.convolution import Conv
from ferrule.ops.quantization.linear import is_matrix
from ferrule.ops.tensor.indexing import Gather

_MIN_TABLE, _MIN_ROW = 2**16, 32
"""A table with fewer elements, or with shorter rows, saves too little to be worth its error."""


@dataclass(frozen=True)
class Layer:
    """A matrix product, convolution or lookup with constant weights, in float32 or 16 bits.

    Attributes:
        name: That of its source node, which other layers may share.
        place: Which operand the weights are.
        weight_axes: The axes along which the weights must share a scale, since they are summed.
        input_axes: The same for the other operand. A lookup, whose other is indices, has none.
    """

    name: str
    node: Node
    place: int
    weight_axes: tuple[int, ...]
    input_axes: tuple[int, ...] = ()

    @property
    def weights(self) -> Value:
        """The constant operand, or the stack of experts that the operand is picked from."""
        operand = self.node.inputs[self.place]
        return operand.producer.inputs[0] if _is_expert(operand) and operand.producer else operand

    @property
    def choice(self) -> Value | None:
        """The indices that pick its experts, if it has any."""
        operand = self.node.inputs[self.place]
        return operand.producer.inputs[1] if _is_expert(operand) and operand.producer else None

    @property
    def input(self) -> Value:
        """The other operand."""
        return self.node.inputs[1 - self.place]

    @property
    def is_depthwise(self) -> bool:
        """Whether it is a convolution of each channel on its own."""
        op = self.node.op
        return isinstance(op, Conv) and op.groups > 1 and self.weights.shape[1] == 1

    @property
    def is_router(self) -> bool:
        """Whether its result goes to choose experts, so that a small error changes everything."""
        waiting, seen = [self.node], set[Node]()
        while waiting:
            for value in waiting.pop().outputs:
                for user in value.users.keys() - seen:
                    seen.add(user)
                    if any(map(_is_expert, user.outputs)):
                        return True
                    waiting += [] if isinstance(user.op, MatMul) else [user]
        return False


def find_layers(graph: Graph) -> list[Layer]:
    """The layers of an optimised graph. A copy of the graph has the same, in the same order."""
    layers: list[Layer] = []
    for node in graph.body.walk():
        name = node.origins[0].name if node.origins else ""
        layer = _as_layer(node, name or f"{node.op.mnemonic}_{len(layers)}")
        if layer and not layer.input.is_constant and _are_weights(layer.weights):
            layers.append(layer)
    return layers


def in_float32(graph: Graph, names: Collection[str]) -> Graph:
    """`graph` with the named layers in float32. It is copied first if any is in 16 bits."""

    def narrow_layers(graph: Graph) -> list[Layer]:
        return [x for x in find_layers(graph) if x.name in names and is_half(x.weights.dtype)]

    @functools.cache
    def widened(value: Value) -> Value:
        return ops.constant(np.asarray(value.constant), FLOAT32, name=value.name)

    if not narrow_layers(graph):
        return graph
    graph = copy_graph(graph)
    for layer in narrow_layers(graph):
        node = layer.node
        with Builder(graph, before=node):
            x = recast(layer.input, FLOAT32) if layer.input_axes else layer.input
            weights = widened(layer.weights)
            result = ops.apply(node.op, *((x, weights) if layer.place else (weights, x)))
            node.output.replace_with(recast(result, node.output.dtype))
        node.remove()
    return graph


def _as_layer(node: Node, name: str) -> Layer | None:
    match node.op:
        case MatMul() if node.inputs[0].is_constant:
            return Layer(name, node, 0, (-1,), (-2,))
        case MatMul():
            return Layer(name, node, 1, (-2,), (-1,))
        case Conv():
            axes = tuple(range(1, node.output.rank))
            return Layer(name, node, 1, axes, axes)
        case Gather() if _is_table(node.inputs[0]):
            return Layer(name, node, 0, (1,))
        case Gather(axis=1) if _is_tied(node.inputs[0]):
            return Layer(name, node, 0, (-2,))
    return None


def _is_expert(value: Value) -> bool:
    node = value.producer
    if node is None or node.op != Gather(0) or not node.inputs[0].is_constant:
        return False
    return node.inputs[0].rank == 3 and any(isinstance(user.op, MatMul) for user in value.users)


def _is_tied(value: Value) -> bool:
    """Whether a matrix is a product's weights."""
    products = (user for user in value.users if isinstance(user.op, MatMul))
    return value.rank == 2 and any(product.inputs[1] is value for product in products)


def _is_table(value: Value) -> bool:
    """Whether a matrix is large, and nothing needs more of it than some rows."""
    if value.rank != 2 or any(reader.op != Gather(0) for reader in value.users):
        return False
    least_size, least_row = (dims.bounds(size)[0] for size in (value.size, value.shape[1]))
    return least_size >= _MIN_TABLE and least_row >= _MIN_ROW


def _are_weights(value: Value) -> bool:
    is_float = value.dtype == FLOAT32 or is_half(value.dtype)
    if not is_float or not is_matrix(value.shape) or (array := value.constant) is None:
        return False
    return bool(array.size and np.isfinite(array).all())


def matching(layers: Sequence[Layer], patterns: Iterable[str]) -> set[str]:
    """The layers' names that are among `patterns`, or that match one as a glob."""
    if isinstance(patterns, str) or not isinstance(patterns, Iterable):
        raise InputError(f"`exclude` must be a list of names, not {patterns!r}")
    names = dict.fromkeys(layer.name for layer in layers)
    return {name for pattern in patterns for name in _matches(pattern, names)}


def _matches(pattern: object, names: Collection[str]) -> list[str]:
    if not isinstance(pattern, str):
        raise InputError(f"`exclude` must hold names, not {pattern!r}")
    if pattern in names:
        return [pattern]
    if found := [name for name in names if fnmatchcase(name, pattern)]:
        return found
    longer = [name for name in names if pattern in name]
    nearest = longer[:3] or difflib.get_close_matches(pattern, names, cutoff=0)
    raise InputError(
        f"there is no layer {quoted(pattern)} to exclude; "
        f"the nearest names are {', '.join(map(quoted, nearest))}"
    )
