"""Checking a graph's invariants. A failure is a bug in whatever built or rewrote the graph."""

from __future__ import annotations

from collections import Counter

from ferrule.errors import ModelError
from ferrule.ir.builder import Builder
from ferrule.ir.expr import Symbol
from ferrule.ir.graph import Graph
from ferrule.ir.nodes import Block, Node, Value
from ferrule.ir.types import UNKNOWN, forget


def verify(graph: Graph) -> None:
    """Raise `ModelError` unless every type is right and `ferrule.ir.graph`'s invariants hold."""
    _expect(len(graph.output_names) == len(graph.body.results), graph, "has unnamed outputs")
    with Builder():  # takes the checks that the shape functions make again
        _Verifier(retypes=True).block(graph.body)


def verify_scopes(graph: Graph) -> None:
    """`verify` for a graph whose types have just been inferred."""
    _Verifier(retypes=False).block(graph.body)


def _expect(condition: bool, subject: object, problem: str, *shown: object) -> None:
    if not condition:
        origins = subject.origins if isinstance(subject, Node) else ()
        source = f" from {origins[0]}" if origins else ""
        raise ModelError(f"malformed graph: {subject!r}{source} {problem.format(*shown)}")


def _verify_types(node: Node) -> None:
    inferred = node.op.infer(*node.regions, *(value.type for value in node.inputs))
    expected, binds = inferred if isinstance(inferred, tuple) else (inferred,), set(node.binds)
    actual = tuple(forget(output.type, binds) for output in node.outputs)
    _expect(actual == expected, node, "has types {}, but its operands give {}", actual, expected)


class _Verifier:
    def __init__(self, *, retypes: bool) -> None:
        self._retypes = retypes
        self._values: set[Value] = set()
        self._symbols: set[Symbol] = {UNKNOWN}

    def block(self, block: Block) -> None:
        defined = list(block.parameters)
        self._values.update(defined)
        self._symbols.update(block.binds)
        for node in block:
            self._node(node)
            defined += node.outputs
        self._operands(block.terminator)
        for check in block.checks.values():
            _expect(check.symbols() <= self._symbols, check, "mentions an unbound symbol")
        for value in defined:
            _expect(
                all(user.block is not None for user in value.users), value, "has a removed user"
            )
        self._values.difference_update(defined)
        self._symbols -= block.local_symbols()

    def _node(self, node: Node) -> None:
        for region in node.regions:
            self.block(region)
        _expect(self._symbols.isdisjoint(node.binds), node, "binds a symbol that is already bound")
        self._symbols.update(node.binds)
        self._operands(node)
        if self._retypes:
            _verify_types(node)
        _expect(all(output.producer is node for output in node.outputs), node, "disowns a result")
        self._values.update(node.outputs)

    def _operands(self, node: Node) -> None:
        for value, count in Counter(node.inputs).items():
            _expect(value.is_literal or value in self._values, node, "reads {} out of scope", value)
            _expect(value.users.get(node) == count, node, "is not among the users of {}", value)
        _expect(node.symbols() <= self._symbols, node, "mentions an unbound symbol")
