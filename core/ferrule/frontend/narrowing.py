"""Giving a graph other outputs, and dropping the inputs that those do without."""

from __future__ import annotations

from collections.abc import Sequence

from ferrule.errors import InputError
from ferrule.ir import Block, Graph, Node, Signature, Symbol, Value

_Needs = set[Value | Symbol]


def narrow(graph: Graph, outputs: Sequence[str]) -> None:
    """Make the values of these names the outputs."""
    body = graph.body
    values = {value.name: value for node in body for value in node.outputs}
    values |= graph.inputs | graph.outputs
    if unknown := [name for name in outputs if not name or name not in values]:
        raise InputError(f"`outputs` has {unknown[0]!r}, but the graph has no value of that name")
    graph.output_names = list(dict.fromkeys(outputs))
    body.results = [values[name] for name in graph.output_names]
    _keep_only(body, _needed_inputs(body) | {graph.inputs[state.input] for state in graph.state})
    frontend = graph.signature.frontend if graph.signature else None
    graph.signature = Signature.flat(graph.inputs, graph.output_names, frontend)


def _needs(node: Node) -> _Needs:
    """The values and symbols that a node and its regions mention."""
    needs: _Needs = {*node.inputs, *node.symbols()}
    for block in (inner for region in node.regions for inner in region.blocks()):
        for part in (*block, block.terminator):
            needs.update(part.inputs, part.symbols())
        needs.update(*(check.symbols() for check in block.checks.values()))
    return needs


def _needed_inputs(body: Block) -> set[Value]:
    """Those that the results read, and those that alone give them a size."""
    needs = _needs(body.terminator)
    for node in reversed(body):
        if not needs.isdisjoint((*node.outputs, *node.binds)):
            needs |= _needs(node)
    kept = {value for value in body.parameters if value in needs}
    unbound = needs.intersection(body.binds).difference(*(value.symbols() for value in kept))
    for value in body.parameters:
        if not unbound.isdisjoint(value.symbols()):
            kept.add(value)
            unbound -= value.symbols()
    return kept


def _keep_only(body: Block, inputs: set[Value]) -> None:
    """Remove the other inputs, with the nodes and checks that depend on them."""
    bound = set[Symbol]().union(*(value.symbols() for value in inputs))
    gone: _Needs = {*body.parameters, *body.binds}
    gone.difference_update(inputs, bound)
    body.parameters = [value for value in body.parameters if value in inputs]
    body.binds = [symbol for symbol in body.binds if symbol in bound]
    for node in body:
        if not gone.isdisjoint(_needs(node)):
            gone.update(node.outputs, node.binds)
            node.remove()
    body.checks = {
        key: item for key, item in body.checks.items() if gone.isdisjoint(item.symbols())
    }
