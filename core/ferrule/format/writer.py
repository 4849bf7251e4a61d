"""Describing a graph in JSON.

The types of results are left out. The reader infers them, so that a release whose shape functions
say more, or whose algebra has another canonical form, still reads the file.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from ferrule.errors import UnsupportedError, printable
from ferrule.format.attributes import REQUIRED
from ferrule.format.checks import write_message
from ferrule.format.literals import LiteralWriter
from ferrule.format.records import without_empty
from ferrule.format.signatures import write_signature
from ferrule.format.sizes import SizeWriter
from ferrule.format.vocabulary import entry_for
from ferrule.ir import Block, Graph, Node, Origin, State, Symbol, TensorType, Value
from ferrule.ir.op import ReadDims
from ferrule.ir.types import forget


class GraphWriter:
    """Holds the `description` of one graph, and the `literals` whose bytes go with it."""

    def __init__(self, graph: Graph) -> None:
        _refuse_foreign_ops(graph)
        self._sizes = SizeWriter()
        self._numbers: dict[Value, int] = {}
        self._origins: dict[Origin, int] = {}
        self.literals = LiteralWriter(self._sizes)
        body = self._block(graph.body, set())
        state = list(map(self._state, graph.state))
        self.description = without_empty(
            name=graph.name,
            metadata=[list(pair) for pair in graph.metadata.items()],
            outputs=graph.output_names,
            signature=write_signature(graph.signature) if graph.signature else {},
            state=state,
            dims=self._sizes.table,
            literals=self.literals.table,
            body=body,
            origins=[[origin.name, origin.op_type, origin.location] for origin in self._origins],
        )

    def _state(self, state: State) -> dict[str, Any]:
        record: dict[str, Any] = {"input": state.input, "output": state.output}
        if state.first is not None:
            record["first"] = self._number(Value.literal(state.first, state.first.dtype))
        return record

    def _block(self, block: Block, binds: set[Symbol]) -> dict[str, Any]:
        parameters = [
            self._definition(value, binds) | {"type": self._sizes.type(forget(value.type, binds))}
            for value in block.parameters
        ]
        nodes = list(map(self._node, block))
        checks = [
            without_empty(
                condition=self._sizes.dim(check.condition),
                message=list(write_message(check, self._sizes)),
                origins=self._origin_numbers(check.origins),
            )
            for check in block.checks.values()
        ]
        results = list(map(self._number, block.results))
        return without_empty(parameters=parameters, nodes=nodes, checks=checks, results=results)

    def _node(self, node: Node) -> dict[str, Any]:
        binds = set(node.binds)
        return without_empty(
            op=node.op.mnemonic,
            attributes=self._attributes(node),
            operands=list(map(self._number, node.inputs)),
            regions=[self._block(region, set(region.binds)) for region in node.regions],
            results=[self._definition(value, binds) for value in node.outputs],
            reads=self._sizes.dims(node.binds) if isinstance(node.op, ReadDims) else [],
            origins=self._origin_numbers(node.origins),
        )

    def _attributes(self, node: Node) -> dict[str, Any]:
        entry, fields = entry_for(node.op), node.op.attributes()
        assert entry is not None
        given = {name: fields[name] for name in entry.attributes}
        implied = entry.implied(given, [value.type for value in node.inputs])
        if unsaid := fields.keys() - given.keys() - implied.keys():
            raise UnsupportedError(f"a file cannot hold the {min(unsaid)} of {node.op.mnemonic}")
        return {
            name: form.write(given[name], self._sizes)
            for name, form in entry.attributes.items()
            if form.default is REQUIRED or given[name] != form.default
        }

    def _definition(self, value: Value, binds: set[Symbol]) -> dict[str, Any]:
        shape = value.shape if isinstance(value.type, TensorType) else ()
        bound = [[axis, self._sizes.dim(dim)] for axis, dim in enumerate(shape) if dim in binds]
        return without_empty(id=self._number(value), name=value.name, binds=bound)

    def _number(self, value: Value) -> int:
        if value not in self._numbers:
            self._numbers[value] = len(self._numbers)
            if value.is_literal:
                self.literals.add(self._numbers[value], value)
        return self._numbers[value]

    def _origin_numbers(self, origins: Iterable[Origin]) -> list[int]:
        return [self._origins.setdefault(origin, len(self._origins)) for origin in origins]


def _refuse_foreign_ops(graph: Graph) -> None:
    foreign: dict[str, Node] = {}
    for node in graph.body.walk():
        if entry_for(node.op) is None:
            foreign.setdefault(node.op.mnemonic, node)
    if foreign:
        lines = "".join(
            f"\n  {printable(name)}{f', from {node.origins[0]}' if node.origins else ''}"
            for name, node in foreign.items()
        )
        raise UnsupportedError(
            "a file must run where only Ferrule's core is installed, and these ops are code in a "
            f"plugin, with no decomposition into the core's:{lines}\n"
            "Compile the source where the model runs, or cut them off with `outputs`."
        )
