"""Products of one operand with several weights, such as Q, K and V, as one wider product."""

from __future__ import annotations

import functools
from collections.abc import Iterator

import numpy as np

from ferrule import ops
from ferrule.ir import Array, Builder, Graph, Node, Value
from ferrule.ops.basic.elementwise import Elementwise
from ferrule.ops.linalg.products import MatMul
from ferrule.targets.expansion import restating

_ALIGNED_COLUMNS = 8  # so that each part starts at a multiple of 16 bytes


def merged_products(graph: Graph) -> Graph:
    """`graph` with each such set of products as slices of one. It is copied first if it has any."""
    if not any(_siblings(graph)):
        return graph
    with restating(graph, fold=False) as copy:
        join = functools.cache(_joined)  # layers may share their weights
        for products in list(_siblings(copy)):
            results = [_with_bias(product) for product in products]
            origins = [origin for node in results for origin in node.origins]
            with Builder(copy, before=products[0]) as builder, builder.origins(*origins):
                whole = ops.matmul(products[0].inputs[0], join(*(p.inputs[1] for p in products)))
                if results != products:
                    whole = whole + _joined(*map(_bias, products, results))
                start = 0
                for result in (node.output for node in results):
                    result.replace_with(ops.narrow(whole, whole.rank - 1, start, result.shape[-1]))
                    start += _columns(result)
    return copy


def _siblings(graph: Graph) -> Iterator[list[Node]]:
    for block in graph.body.blocks():
        by_operand: dict[Value, list[Node]] = {}
        for node in block:
            if isinstance(node.op, MatMul) and not node.inputs[0].is_constant:
                weights = node.inputs[1]
                is_matrix = weights.is_constant and weights.rank == 2
                if is_matrix and _columns(weights) % _ALIGNED_COLUMNS == 0:
                    by_operand.setdefault(node.inputs[0], []).append(node)
        yield from (nodes for nodes in by_operand.values() if len(nodes) > 1)


def _columns(value: Value) -> int:
    assert isinstance(value.shape[-1], int)
    return value.shape[-1]


def _with_bias(product: Node) -> Node:
    """The addition of a constant row that is all that reads a product, or else the product."""
    if len(product.output.users) == 1:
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


def _joined(*parts: Value) -> Value:
    """Side by side. The parts are then held once: each can be recovered from the whole."""
    whole = Value.literal(
        np.concatenate([np.asarray(p.constant).T for p in parts]).T, parts[0].dtype
    )
    kept, start = whole.twin(), 0  # it follows the weight to the GPU, and holds on to no node
    for part in parts:
        part.relocate(functools.partial(_part, kept, slice(start, start := start + _columns(part))))
    return whole


def _part(whole: Value, columns: slice) -> Array:
    return np.array(np.asarray(whole.constant)[..., columns])
