"""A graph's body as plain lists, with values numbered, so that pickling it does not recurse."""

from __future__ import annotations

from typing import NamedTuple

from ferrule.ir.dtypes import Array
from ferrule.ir.expr import Symbol
from ferrule.ir.nodes import Block, Check, Node, Origin, Value
from ferrule.ir.op import Op
from ferrule.ir.types import TensorType, Type


class FlatValue(NamedTuple):
    """A value; `data` is a literal's elements."""

    name: str
    type: Type
    data: Array | None


class FlatNode(NamedTuple):
    """A node, with its values as indices into `FlatBody.values`."""

    op: Op
    inputs: list[int]
    outputs: list[int]
    regions: list[FlatBlock]
    binds: tuple[Symbol, ...]
    origins: tuple[Origin, ...]


class FlatBlock(NamedTuple):
    """A block, with its values as indices into `FlatBody.values`."""

    parameters: list[int]
    binds: list[Symbol]
    nodes: list[FlatNode]
    checks: list[Check]
    results: list[int]


class FlatBody(NamedTuple):
    """An outermost block, and every value in it or in its regions."""

    values: list[FlatValue]
    block: FlatBlock


def flatten(body: Block) -> FlatBody:
    """The flat form of a graph's body, which shares its arrays."""
    numbers: dict[Value, int] = {}
    outermost = _flat_block(body, numbers)
    values = [FlatValue(value.name, value.type, value.elements({})) for value in numbers]
    return FlatBody(values, outermost)


def _flat_block(block: Block, numbers: dict[Value, int]) -> FlatBlock:
    def number(values: list[Value] | tuple[Value, ...]) -> list[int]:
        return [numbers.setdefault(value, len(numbers)) for value in values]

    parameters = number(block.parameters)
    nodes = [
        FlatNode(
            n.op,
            number(n.inputs),
            number(n.outputs),
            [_flat_block(region, numbers) for region in n.regions],
            n.binds,
            n.origins,
        )
        for n in block
    ]
    return FlatBlock(
        parameters, block.binds, nodes, list(block.checks.values()), number(block.results)
    )


def unflatten(flat: FlatBody) -> Block:
    """The inverse of `flatten`."""
    values = [
        Value.literal(data, type_.dtype, name)
        if data is not None and isinstance(type_, TensorType)
        else Value(type_, name=name)
        for name, type_, data in flat.values
    ]
    return _block(flat.block, values)


def _block(source: FlatBlock, values: list[Value]) -> Block:
    block = Block()
    block.parameters, block.binds = [values[i] for i in source.parameters], list(source.binds)
    for item in source.nodes:
        node = Node(item.op, [values[i] for i in item.inputs], item.origins)
        node.outputs = tuple(values[i] for i in item.outputs)
        node.regions = tuple(_block(region, values) for region in item.regions)
        node.binds = item.binds
        node.insert_before(block.terminator)
        for output in node.outputs:
            output.producer = node
    block.checks = {check.condition: check for check in source.checks}
    block.results = [values[i] for i in source.results]
    return block
