"""Products of one operand with several weights, such as Q, K and V, as one wider product."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Iterator

import numpy as np

from ferrule import ops
from ferrule.ir import Array, Builder, Dim, Graph, Node, Value
from ferrule.ops.basic.elementwise import Elementwise
from ferrule.ops.linalg.products import MatMul
from ferrule.ops.nn.convolution import Conv
from ferrule.ops.quantization.packed import PackedMatMul
from ferrule.targets.expansion import restating

_ALIGNED_COLUMNS = 8  # so that each part starts at a multiple of 16 bytes


def merged_products(graph: Graph, gains: Callable[[Value], bool] = lambda _: True) -> Graph:
    """`graph` with each such set of products as slices of one. It is copied first if it has any.

    Args:
        graph: The graph, which is left unchanged.
        gains: Whether the product that gives a value, with its bias, is better off merged.
    """
    if not any(_siblings(graph, gains)):
        return graph
    with restating(graph, fold=False) as copy:
        join = functools.cache(_joined)  # layers may share their weights
        for products in list(_siblings(copy, gains)):
            first, results = products[0], [_with_bias(product) for product in products]
            origins = [origin for node in results for origin in node.origins]
            axis = -1 if isinstance(first.op, MatMul) else 0
            along = 1 if isinstance(first.op, Conv) else first.output.rank - 1
            operands = zip(*(product.inputs[1:] for product in products), strict=True)
            weights = [join(axis, *parts) if parts[0].rank else parts[0] for parts in operands]
            with Builder(copy, before=first) as builder, builder.origins(*origins):
                whole = ops.apply(first.op, first.inputs[0], *weights)
                if results != products:
                    whole = whole + _joined(-1, *map(_bias, products, results))
                start: Dim = 0
                for result in (node.output for node in results):
                    result.replace_with(ops.narrow(whole, along, start, result.shape[along]))
                    start = start + result.shape[along]
    return copy


def _siblings(graph: Graph, gains: Callable[[Value], bool]) -> Iterator[list[Node]]:
    for block in graph.body.blocks():
        by_kind: dict[Hashable, list[Node]] = {}
        for node in block:
            if (kind := _kind(node)) is not None and gains(_with_bias(node).output):
                by_kind.setdefault(kind, []).append(node)
        yield from (nodes for nodes in by_kind.values() if len(nodes) > 1)


def _kind(node: Node) -> Hashable | None:
    """What products must have in common to be merged, if this one can be."""
    if isinstance(node.op, Conv):  # of a signal, such as the two parts of its spectrum
        x, weights = node.inputs
        suits = x.shape[1] == 1 and weights.is_constant and not x.is_constant
        return (node.op, x, weights.shape[1:]) if suits else None
    if not isinstance(node.op, (MatMul, PackedMatMul)):
        return None
    x, weights, *parameters = node.inputs
    if x.is_constant or weights.rank != 2 or not all(item.is_constant for item in node.inputs[1:]):
        return None
    columns = _columns(node.output)
    if columns % _ALIGNED_COLUMNS or any(p.rank and p.shape[:-1] != (columns,) for p in parameters):
        return None
    forms = (p.shape[1] if p.rank else np.asarray(p.constant).tobytes() for p in parameters)
    return node.op, x, *forms, *(item.dtype for item in parameters)


def _columns(value: Value) -> int:
    assert isinstance(value.shape[-1], int)
    return value.shape[-1]


def _with_bias(product: Node) -> Node:
    """The addition of a constant row that is all that reads a product, or else the product."""
    if len(product.output.users) == 1 and not isinstance(product.op, Conv):
        (user,) = product.output.users
        if user.op == Elementwise("add") and user.block is product.block:
            other = user.inputs[user.inputs[0] is product.output]
            is_row = other.shape[-1:] == (other.size,) == product.output.shape[-1:]
            if other.is_constant and is_row and user.output.shape == product.output.shape:
                return user
    return product


def _bias(product: Node, result: Node) -> Value:
    """Adding -0 changes nothing."""
    if result is product:
        row = np.full(_columns(product.output), -0.0)
    else:
        row = np.ravel(np.asarray(result.inputs[result.inputs[0] is product.output].constant))
    return Value.literal(row.astype(product.output.dtype), product.output.dtype)


def _joined(axis: int, *parts: Value) -> Value:
    """Along an axis. The parts are then held once: each can be recovered from the whole."""
    arrays = [np.asarray(part.constant) for part in parts]
    whole = Value.literal(np.concatenate(arrays, axis), parts[0].dtype)
    kept, start = whole.twin(), 0  # it follows the weight to its kernel, and holds on to no node
    for part, array in zip(parts, arrays, strict=True):
        span = range(start, start := start + array.shape[axis])
        part.relocate(functools.partial(_part, kept, axis, span))
    return whole


def _part(whole: Value, axis: int, span: range) -> Array:
    return np.asarray(whole.constant).take(span, axis)
