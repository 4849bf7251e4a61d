"""A model at one stage as cards that refer to each other, ready to be placed and drawn."""

from __future__ import annotations

import reprlib
from collections import defaultdict
from collections.abc import Container, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from ferrule._native import ALL_POSITIONS
from ferrule.frontend.reading import Reading
from ferrule.frontend.schedule import captured_names
from ferrule.frontend.source import Argument, SourceGraph, SourceNode
from ferrule.ir import Block, Dim, Graph, Node, Origin, Value
from ferrule.ir.printer import attribute_text, literal_text
from ferrule.runtime.calling import call_inputs, call_outputs
from ferrule.targets.last_positions import is_language_model
from ferrule.targets.program import Program
from ferrule.targets.schedule import Action, Schedule, Segment
from ferrule.targets.state import with_state_in_place
from ferrule.tools.inputs import Sizes, evaluated
from ferrule.tools.kernels import Kernel, kernels_of, macs_of, result_types
from ferrule.tools.quantities import bytes_text

Role = Literal["port", "op", "heavy", "movement", "control", "host", "unsupported"]

_MOVEMENT = frozenset({"reshape", "transpose", "slice", "broadcast", "concat", "copy", "pack"})
_RANKS = ("movement", "op", "heavy", "control")
"""A source node has the highest of the roles of the nodes that it becomes."""


@dataclass
class Card:
    """A node, a kernel, an input or an output.

    Attributes:
        op: What counts it in the list of operators.
        scope: The region of control flow that it stands in, if any.
        operands: The earlier cards that it reads, by position.
    """

    role: Role
    title: str
    result: str = ""
    op: str = ""
    sources: Sequence[Origin] = ()
    facts: list[tuple[str, str]] = field(default_factory=list)
    macs: int = 0
    scope: str = ""
    operands: list[int] = field(default_factory=list)


class _Deck:
    """Cards in order, linked through the tensors that they read and write."""

    def __init__(self) -> None:
        self.cards: list[Card] = []
        self._writers: dict[Hashable, list[int]] = defaultdict(list)

    def add(self, card: Card, reads: Iterable[Hashable], writes: Iterable[Hashable] = ()) -> None:
        writers = (writer for tensor in reads for writer in self._writers.get(tensor, ()))
        card.operands = list(dict.fromkeys(writers))
        for tensor in writes:
            self._writers[tensor].append(len(self.cards))
        self.cards.append(card)

    def add_inputs(
        self, types: Mapping[str, object], tensors: Iterable[Hashable], state: Container[str]
    ) -> None:
        for (name, type_), tensor in zip(types.items(), tensors, strict=True):
            what = "state" if name in state else "an input"
            self.add(Card("port", name, str(type_), facts=[("is", what)]), (), [tensor])

    def add_outputs(
        self, types: Mapping[str, object], tensors: Iterable[Hashable], state: Container[str]
    ) -> None:
        for (name, type_), tensor in zip(types.items(), tensors, strict=True):
            what = "the next step's state" if name in state else "an output"
            self.add(Card("port", name, str(type_), facts=[("is", what)]), [tensor])


def source_cards(reading: Reading, graph: Graph | None) -> list[Card]:
    """The nodes of the source's main graph but for constants, with their types in `graph`."""
    model, nodes, deck = reading.model, reading.nodes(), _Deck()
    types, roles = _imported(graph.body if graph else ())
    plain: Role = "movement" if graph else "op"  # a node that builds nothing works on sizes
    unsupported = {node for group in reading.unsupported().values() for node in group}
    inputs = _types(graph.inputs) if graph else {n: i.type for n, i in model.inputs.items()}
    deck.add_inputs(inputs, inputs, {item.input for item in reading.state})
    for node in nodes:
        results = [types[name] for name in node.outputs if name in types]
        reads = [*node.reads(), *(n for inner in node.subgraphs() for n in captured_names(inner))]
        if not (reads or results or node in unsupported):
            continue  # a constant
        role: Role = "unsupported" if node in unsupported else roles.get(node.origin, plain)
        card = Card(role, node.op_type, ", ".join(results), node.op_type, [node.origin])
        card.facts = list(_source_facts(node))
        deck.add(card, reads, filter(None, node.outputs))
    tensors, typed = reading.outputs | reading.fed_back, _types(graph.outputs) if graph else {}
    outputs = {name: typed.get(name, "") for name in tensors}
    deck.add_outputs(outputs, tensors.values(), reading.fed_back)
    return deck.cards


def _imported(nodes: Iterable[Node]) -> tuple[dict[str, str], dict[Origin, Role]]:
    """The types of source tensors, and the roles of source nodes."""
    ranked = sorted(nodes, key=lambda node: _RANKS.index(_node_role(node)))
    return (
        {value.name: str(value.type) for node in ranked for value in node.outputs},
        {origin: _node_role(node) for node in ranked for origin in node.origins},
    )


def _source_facts(node: SourceNode) -> Iterator[tuple[str, str]]:
    yield from (("reads", name) for name in node.reads())
    yield from (("writes", name) for name in node.outputs if name)
    for name, attribute in node.attributes.items():
        item = attribute.value if isinstance(attribute, Argument) else attribute
        is_graph = isinstance(item, SourceGraph)
        yield name, "a subgraph" if is_graph else reprlib.repr(item)


def graph_cards(graph: Graph, sizes: Sizes) -> list[Card]:
    """A graph's nodes. Those of a region come before the node that runs it."""
    deck = _Deck()

    def add_block(block: Block, scope: str) -> None:
        for node in block:
            for region, name in zip(node.regions, _region_names(node), strict=False):
                if region.parameters:
                    deck.add(_carried(name), node.inputs, region.parameters)
                add_block(region, name)
            card = _node_card(node, sizes, scope)
            results = (value for region in node.regions for value in region.results)
            deck.add(card, [*node.inputs, *results], node.outputs)

    deck.add_inputs(
        _types(graph.inputs), graph.body.parameters, {item.input for item in graph.state}
    )
    add_block(graph.body, "")
    deck.add_outputs(
        _types(graph.outputs), graph.body.results, {item.output for item in graph.state}
    )
    return deck.cards


def _node_card(node: Node, sizes: Sizes, scope: str) -> Card:
    name, macs = node.op.mnemonic, evaluated(macs_of([node]), sizes) or 0
    result = ", ".join(map(str, [value.type for value in node.outputs] or node.binds))
    facts = [(key, attribute_text(item)) for key, item in node.op.attributes().items()]
    role = _node_role(node)
    return Card(role, name, result, name, node.origins, facts + _constants([node]), macs, scope)


def _node_role(node: Node) -> Role:
    return "control" if node.regions else _role(node.op.mnemonic, macs_of([node]))


def kernel_cards(program: Program, graph: Graph, sizes: Sizes) -> list[Card]:
    """A program's kernels and control flow, linked through the memory that they share."""
    deck, kernels = _Deck(), {kernel.site: kernel for kernel in kernels_of(program)}

    def add_action(action: Action, scope: str) -> None:
        names = _region_names(action.site.nodes[0]) if action.regions else ()
        for region, name in zip(action.regions, names, strict=True):
            if region.parameters:
                deck.add(_carried(name), action.inputs, region.parameters)
            add_block(region, name)
        site = action.site
        card = _kernel_card(kernels[site], sizes, scope) if site.on_host else _step(action, scope)
        results = (cell for region in action.regions for cell in region.results)
        deck.add(card, [*action.inputs, *results], action.outputs)

    def add_block(schedule: Schedule, scope: str) -> None:
        for step in schedule.steps:
            if isinstance(step, Segment):
                for call in step.calls:
                    deck.add(
                        _kernel_card(kernels[call.site], sizes, scope),
                        [view.storage for view in call.operands],
                        [view.storage for view in call.results],
                    )
            elif step.site.nodes:  # the others only note a tensor's sizes
                add_action(step, scope)

    lowered = with_state_in_place(graph)[0] if graph.state else graph
    if is_language_model(graph):
        sizes = {**sizes, lowered.body.binds[-1]: ALL_POSITIONS}
    inputs, outputs = _types(lowered.inputs), _types(lowered.outputs)
    deck.add_inputs(inputs, program.schedule.parameters, inputs.keys() - call_inputs(graph))
    add_block(program.schedule, "")
    deck.add_outputs(outputs, program.schedule.results, outputs.keys() - call_outputs(graph))
    return deck.cards


def _types(values: Mapping[str, Value]) -> dict[str, object]:
    return {name: value.type for name, value in values.items()}


def _step(action: Action, scope: str) -> Card:
    site = action.site
    results = ", ".join(map(str, result_types(site) or action.binds))
    return Card("control", site.label, results, site.label, site.origins, scope=scope)


def _kernel_card(kernel: Kernel, sizes: Sizes, scope: str) -> Card:
    site, macs = kernel.site, evaluated(kernel.macs, sizes) or 0
    role = "host" if site.on_host else _role(site.label, kernel.macs)
    facts = [] if site.label in _MOVEMENT else _constants(site.nodes)
    if traffic := evaluated(kernel.traffic, sizes):
        facts.insert(0, ("reads and writes", bytes_text(traffic)))
    results = ", ".join(map(str, kernel.results))
    return Card(role, kernel.label, results, site.label, site.origins, facts, macs, scope)


def _role(name: str, macs: Dim) -> Role:
    return "heavy" if macs != 0 else "movement" if name in _MOVEMENT else "op"


def _region_names(node: Node) -> tuple[str, ...]:
    return ("if true", "if false") if len(node.regions) == 2 else ("in a loop",)


def _carried(scope: str) -> Card:
    return Card("control", "carried values", scope=scope)


def _constants(nodes: Iterable[Node]) -> list[tuple[str, str]]:
    literals = dict.fromkeys(value for node in nodes for value in node.inputs if value.is_literal)
    return [("constant", literal_text(value)) for value in literals]
