"""Removing what no result depends on."""

from __future__ import annotations

import operator
from collections.abc import Iterator

from ferrule.ir import Block, Graph, Node, Symbol, Value
from ferrule.ir.op import ReadDims
from ferrule.ops.control.flow import If

_USERS = operator.attrgetter("users")


def remove_dead_code(graph: Graph) -> None:
    """Remove each node whose results are unread and whose symbols nothing live mentions.

    Checks stay, and so does the reading of a number that one of them tests. Only those on the size
    of a removed result go with it.
    """
    # Finding a node's symbols is most of the work, and most graphs bind none after their inputs.
    tracks_symbols = any(node.binds for node in graph.body.walk())
    mentioned: set[Symbol] = set()
    checked: set[Symbol] = set()
    unbound: set[Symbol] = set()
    waiting = [_backwards(graph.body)]
    while waiting:
        node = next(waiting[-1], None)
        if node is None:
            waiting.pop()
        elif (block := node.block) is not None and node is block.terminator:
            mentioned |= node.symbols()
            checked.update(*(check.symbols() for check in block.checks.values()))
        elif _is_live(node, mentioned, checked):
            if isinstance(node.op, If):
                unbound |= _drop_unread_results(node, mentioned)
            if tracks_symbols:
                mentioned |= node.symbols()
            waiting += map(_backwards, node.regions)
        else:
            unbound.update(node.binds)
            node.remove()
    if unbound:
        _drop_checks(graph, unbound)


def replace(node: Node, values: tuple[Value, ...]) -> list[Node]:
    """Put `values` in the place of a node's results, and return the nodes that this removes.

    Those that only it read go at once, so that their weights are freed and their operands' counts
    of readers stay exact. Control flow and nodes that bind symbols wait for `remove_dead_code`.
    """
    for old, new in zip(node.outputs, values, strict=True):
        new.name = new.name or old.name
        old.replace_with(new)
    removed, waiting = [], [node]
    while waiting:
        node = waiting.pop()
        if node.block is not None and not (node.binds or node.regions or _is_read(node)):
            waiting += (value.producer for value in node.inputs if value.producer is not None)
            node.remove()
            removed.append(node)
    return removed


def _backwards(block: Block) -> Iterator[Node]:
    yield block.terminator
    yield from reversed(block)


def _is_read(node: Node) -> bool:
    return any(map(_USERS, node.outputs))


def _is_live(node: Node, mentioned: set[Symbol], checked: set[Symbol]) -> bool:
    if _is_read(node) or not mentioned.isdisjoint(node.binds):
        return True
    return isinstance(node.op, ReadDims) and not checked.isdisjoint(node.binds)


def _drop_unread_results(node: Node, mentioned: set[Symbol]) -> set[Symbol]:
    """Prune the results of an `if`, and return the symbols that it stops binding."""
    wanted = mentioned.intersection(node.binds)
    kept = [
        index for index, value in enumerate(node.outputs) if value.users or value.symbols() & wanted
    ]
    node.outputs = tuple(node.outputs[index] for index in kept)
    for region in node.regions:
        region.results = tuple(region.results[index] for index in kept)
    dropped = set(node.binds).difference(*(value.symbols() for value in node.outputs))
    node.binds = tuple(symbol for symbol in node.binds if symbol not in dropped)
    return dropped


def _drop_checks(graph: Graph, unbound: set[Symbol]) -> None:
    for block in graph.body.blocks():
        block.checks = {
            condition: check
            for condition, check in block.checks.items()
            if unbound.isdisjoint(check.symbols())
        }
