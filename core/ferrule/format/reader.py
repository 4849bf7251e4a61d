"""Building a graph from its description, typing each node anew. No op is computed."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ferrule.errors import InputError, ModelError, printable
from ferrule.format import literals
from ferrule.format.attributes import REQUIRED, check_axes
from ferrule.format.checks import read_message
from ferrule.format.container import Sections
from ferrule.format.records import Record, deeper, expect, integer, refuse_unknown, shown
from ferrule.format.signatures import read_signature
from ferrule.format.sizes import SizeReader
from ferrule.format.vocabulary import VOCABULARY, Entry
from ferrule.ir import (
    UNKNOWN,
    Block,
    Builder,
    Dim,
    Graph,
    Kind,
    Node,
    Op,
    Origin,
    State,
    Symbol,
    TensorType,
    Type,
    Value,
    kind,
)
from ferrule.ir.builder import require_distinct
from ferrule.ir.op import ReadDims
from ferrule.ir.types import require_within_limits
from ferrule.ir.verifier import verify_scopes

_GRAPH = (
    "name",
    "metadata",
    "outputs",
    "signature",
    "state",
    "dims",
    "literals",
    "body",
    "origins",
)
_BLOCK = ("parameters", "nodes", "checks", "results")
_NODE = ("op", "attributes", "operands", "regions", "results", "reads", "origins")
_DEFINITION = ("id", "name", "binds")


class GraphReader:
    """Holds the `graph` for one description, and the `literals` that tie it to the weights."""

    def __init__(self, description: object, sections: Sections) -> None:
        record = Record(description, *_GRAPH)
        self._sizes = SizeReader(record.get("dims", list))
        self._origins = [Origin(*_strings(item)) for item in record.get("origins", list)]
        self._values: dict[int, Value] = {}
        self._bound: set[Symbol] = set()
        entries = [Record(item, *literals.FIELDS) for item in record.get("literals", list)]
        self._unread = {integer(entry["id"]): entry for entry in entries}
        self.literals = literals.LiteralReader(self._sizes, sections)
        self.graph = Graph(record.get("name", str))
        self._read_graph(record)
        verify_scopes(self.graph)

    def _read_graph(self, record: Record) -> None:
        graph, body = self.graph, Record(record.get("body", dict), *_BLOCK)
        builder = Builder(graph)
        for symbol in self._sizes.symbols():
            graph.claim_symbol(symbol)
        self._read_inputs(body, builder)
        results, names = (
            self._read_block(body, graph.body, 0),
            _strings(record.get("outputs", list)),
        )
        require_distinct("outputs", names)
        builder.outputs(dict(zip(names, results, strict=True)))
        graph.metadata = {key: text for key, text in map(_strings, record.get("metadata", list))}  # noqa: C416
        if "signature" in record:
            graph.signature = read_signature(record["signature"], graph.inputs, graph.outputs)
        graph.state = list(map(self._read_state, record.get("state", list)))
        require_distinct("states", [state.input for state in graph.state])

    def _read_state(self, item: object) -> State:
        record, first = Record(item, "input", "output", "first"), None
        if "first" in record:
            if (constant := self._operand(record["first"]).constant) is None:
                raise ModelError("the first value of a state is not a constant")
            first = constant.copy()
        state = State(expect(record["input"], str), expect(record["output"], str), first)
        try:
            state.check(self.graph.inputs, self.graph.outputs)
        except InputError as error:
            raise ModelError(str(error)) from None
        return state

    def _read_inputs(self, body: Record, builder: Builder) -> None:
        records = [Record(item, "id", "name", "type") for item in body.get("parameters", list)]
        require_distinct("inputs", [record.get("name", str) for record in records])
        types = {record.get("name", str): self._sizes.type(record["type"]) for record in records}
        for record, value in zip(records, builder.inputs(types), strict=True):
            self._define(record, value)
        self._bound.update(self.graph.body.binds)

    def _read_block(self, record: Record, block: Block, depth: int) -> list[Value]:
        """Add the nodes and checks of a block that has its parameters, and return its results."""
        with Builder(self.graph, before=block.terminator) as builder:
            for item in record.get("nodes", list):
                node = Record(item, *_NODE)
                origins = self._read_origins(node)
                with builder.origins(*origins):
                    self._read_node(node, origins, depth).insert_before(block.terminator)
            for item in record.get("checks", list):
                self._read_check(Record(item, "condition", "message", "origins"), builder)
        return list(map(self._operand, record.get("results", list)))

    def _read_check(self, record: Record, builder: Builder) -> None:
        condition = self._sizes.dim(record["condition"])
        message, arguments = read_message(record.get("message", list), self._sizes)
        # A node may have made it again, but the first to fail must stay the first.
        builder.block.checks.pop(condition, None)
        with builder.origins(*self._read_origins(record)):
            builder.require(condition, message, *arguments)

    def _read_node(self, record: Record, origins: tuple[Origin, ...], depth: int) -> Node:
        name = expect(record["op"], str)
        entry = VOCABULARY.get(name) or refuse_unknown("op", name)
        operands = list(map(self._operand, record.get("operands", list)))
        regions = tuple(self._read_region(item, depth) for item in record.get("regions", list))
        types = [operand.type for operand in operands]
        try:
            _check_regions(entry, regions, len(operands))
            node = Node(
                self._read_op(entry, record.get("attributes", dict), types), operands, origins
            )
            node.regions = regions
            self._read_results(record, node, node.op.infer(*regions, *types))
        except (ModelError, *MALFORMED) as error:
            where = origins[0] if origins else f"a node of {name}"
            raise ModelError(f"{where}: {explained(error)}") from error
        return node

    def _read_op(self, entry: Entry, items: dict[str, Any], operands: Sequence[Type]) -> Op:
        for name in items.keys() - entry.attributes.keys():
            refuse_unknown(f"attribute of {entry.op.name}", name)
        rank = operands[0].rank if operands and isinstance(operands[0], TensorType) else 0
        given = {}
        for name, form in entry.attributes.items():
            if name not in items and form.default is REQUIRED:
                raise ModelError(f"it lacks the attribute {name!r}")
            given[name] = form.read(items[name], self._sizes) if name in items else form.default
            check_axes(form, given[name], rank)
        return entry.op(**given, **entry.implied(given, operands))

    def _read_results(self, record: Record, node: Node, inferred: Type | tuple[Type, ...]) -> None:
        types = inferred if isinstance(inferred, tuple) else (inferred,)
        results = [Record(item, *_DEFINITION) for item in record.get("results", list)]
        if len(results) != len(types):
            raise ModelError(f"it has {len(types)} results, not {len(results)}")
        binds: list[Symbol] = []
        node.outputs = tuple(
            self._define(result, Value(self._named(type_, result, binds), node))
            for result, type_ in zip(results, types, strict=True)
        )
        if isinstance(node.op, ReadDims):
            (source,), reads = node.inputs, record.get("reads", list)
            if kind(source.dtype) not in Kind.INTEGER | Kind.BOOL or source.size != len(reads):
                raise ModelError(f"cannot read {len(reads)} dims from {source.type}")
            binds = [self._bind(item, signed=node.op.signed) for item in reads]
        node.binds = tuple(binds)

    def _read_region(self, item: object, depth: int) -> Block:
        record, block = Record(item, *_BLOCK), Block()
        for entry in record.get("parameters", list):
            parameter = Record(entry, *_DEFINITION, "type")
            type_ = self._named(self._sizes.type(parameter["type"]), parameter, block.binds)
            block.parameters.append(self._define(parameter, Value(type_)))
        block.results = self._read_block(record, block, deeper(depth))
        return block

    def _named(self, type_: Type, definition: Record, binds: list[Symbol]) -> Type:
        """`type_` with a symbol for each size that depends on data; those are added to `binds`."""
        require_within_limits(type_)
        if not isinstance(type_, TensorType) or not (
            "binds" in definition or UNKNOWN in type_.shape
        ):
            return type_
        named = {
            integer(axis, 0, type_.rank - 1): self._bind(symbol, signed=False)
            for axis, symbol in definition.get("binds", list)
        }
        shape: list[Dim] = list(type_.shape)
        for axis, size in enumerate(type_.shape):
            if size is UNKNOWN:
                binds.append(named[axis] if axis in named else self.graph.new_symbol())
                shape[axis] = binds[-1]
            elif axis in named:  # this release knows a size that the writer did not
                self._sizes.replace(named[axis], size)
        return type_.with_shape(shape)

    def _bind(self, item: object, *, signed: bool) -> Symbol:
        symbol = self._sizes.dim(item)
        if not isinstance(symbol, Symbol) or symbol.signed != signed or symbol in self._bound:
            raise ModelError(f"{symbol} is not a new symbol of the right kind")
        self._bound.add(symbol)
        return symbol

    def _define(self, definition: Record, value: Value) -> Value:
        number = integer(definition["id"])
        if number in self._values or number in self._unread:
            raise ModelError(f"value {number} is defined twice")
        self._values[number], value.name = value, definition.get("name", str)
        return value

    def _operand(self, item: object) -> Value:
        if (number := integer(item)) in self._unread:
            self._values[number] = self.literals.literal(self._unread.pop(number))
        if number not in self._values:
            raise ModelError(f"value {number} is read before it is defined")
        return self._values[number]

    def _read_origins(self, record: Record) -> tuple[Origin, ...]:
        last = len(self._origins) - 1
        return tuple(self._origins[integer(item, 0, last)] for item in record.get("origins", list))


MALFORMED = (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError)
"""What comes of a list of the wrong length, or of operands that no shape function expects."""


def explained(error: Exception) -> str:
    """An error from reading, as a part of a message."""
    return (
        str(error)
        if isinstance(error, ModelError)
        else f"it is malformed ({printable(str(error))})"
    )


def _strings(item: object) -> list[str]:
    return [expect(text, str) for text in expect(item, list)]


def _check_regions(entry: Entry, regions: Sequence[Block], operands: int) -> None:
    """A region takes the operands after the condition, and a loop's returns one for each."""
    counts = [len(region.parameters) + 1 for region in regions]
    counts += [len(region.results) for region in regions if entry.regions == 1]
    if len(regions) != entry.regions or any(count != operands for count in counts):
        raise ModelError(f"its regions do not fit its {shown(operands)} operands")
