"""Copying blocks and graphs, typing anew each node whose operands' types have changed."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ferrule.ir import dims
from ferrule.ir.builder import Builder
from ferrule.ir.expr import Dim, Symbol
from ferrule.ir.graph import Graph
from ferrule.ir.nodes import Block, Node, Value
from ferrule.ir.op import ReadDims
from ferrule.ir.types import UNKNOWN, Type, dims_of, map_dims


def inline(block: Block, arguments: Sequence[Value]) -> list[Value]:
    """Build a copy of `block` on `arguments` in the current builder, and return its results."""
    return _Copier().copy(block, arguments)


def copy_graph(graph: Graph, input_types: Sequence[Type] | None = None) -> Graph:
    """A graph that shares only constants' elements with `graph`, its inputs perhaps more exact."""
    types = input_types or [value.type for value in graph.body.parameters]
    with Builder(
        Graph(
            graph.name,
            metadata=dict(graph.metadata),
            signature=graph.signature,
            state=[*graph.state],
        )
    ) as builder:
        inputs = builder.inputs(dict(zip(graph.inputs, types, strict=True)))
        builder.outputs(dict(zip(graph.output_names, inline(graph.body, inputs), strict=True)))
    return builder.graph


def _is_typed_alike(node: Node, inputs: Sequence[Value]) -> bool:
    """Whether `emit` would give the node again: its checks are copied with its block's."""
    if node.regions or node.binds or all(value.is_literal for value in inputs):
        return False
    return all(new.type == old.type for new, old in zip(inputs, node.inputs, strict=True))


class _Copier:
    def __init__(self) -> None:
        self._builder = Builder.current()
        self._symbols: dict[Symbol, Dim] = {}
        self._dims: dict[Dim, Dim] = {}
        self._values: dict[Value, Value] = {}

    def copy(self, block: Block, arguments: Sequence[Value]) -> list[Value]:
        self._match(block.parameters, arguments, block.binds)
        checks = self._builder.block.checks
        earlier = set(checks)
        for node in block:
            with self._builder.origins(*node.origins):
                self._copy_node(node)
        for check in block.checks.values():
            # The nodes have made theirs again, but the first to fail must stay the first.
            if (condition := self._dim(check.condition)) not in earlier:
                checks.pop(condition, None)
                earlier.add(condition)
            shown = [
                tuple(map(self._dim, a)) if isinstance(a, tuple) else self._dim(a)
                for a in check.arguments
            ]
            with self._builder.origins(*check.origins):
                self._builder.require(condition, check.message, *shown)
        return [self._value(value) for value in block.results]

    def _copy_node(self, node: Node) -> None:
        inputs = [self._value(value) for value in node.inputs]
        if isinstance(node.op, ReadDims):
            read = self._builder.read_dims(inputs[0], signed=node.op.signed)
            self._symbols.update(zip(node.binds, read, strict=True))
        elif (taken := node.op.taken_region(*inputs)) is not None:  # another may no longer be valid
            self._match(node.outputs, self.copy(node.regions[taken], []), node.binds)
        else:
            op = node.op.map_dims(self._dim)
            if op == node.op and _is_typed_alike(node, inputs):
                outputs = self._builder.repeat(node, inputs)
            else:
                outputs = self._builder.emit(op, inputs, list(map(self._copy_region, node.regions)))
            self._match(node.outputs, outputs, node.binds)

    def _copy_region(self, region: Block) -> Block:
        def seen_from_outside(dim: Dim) -> Dim:
            return UNKNOWN if dim in region.binds else self._dim(dim)

        types = [map_dims(parameter.type, seen_from_outside) for parameter in region.parameters]
        return self._builder.region(types, lambda *parameters: self.copy(region, parameters))

    def _match(
        self, originals: Sequence[Value], copies: Sequence[Value], binds: Sequence[Symbol]
    ) -> None:
        bound = set(binds)
        for original, copy in zip(originals, copies, strict=True):
            self._values[original] = copy
            copy.name = copy.name or original.name
            if not bound:
                continue
            for old, new in zip(dims_of(original.type), dims_of(copy.type), strict=False):
                if isinstance(old, Symbol) and old in bound:
                    self._symbols[old] = new

    def _dim(self, dim: Dim) -> Dim:
        return dims.substitute_again(dim, self._symbols, self._dims)

    def _value(self, value: Value) -> Value:
        if value not in self._values and value.is_constant:
            self._values[value] = value.twin()
        elif value not in self._values and (data := value.elements({})) is not None:
            data = np.array(list(map(self._dim, data.flat)), object).reshape(data.shape)
            self._values[value] = Value.literal(data, value.dtype, value.name)
        return self._values.get(value, value)
