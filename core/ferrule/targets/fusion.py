"""Which elementwise nodes run as one kernel, and which product or convolution they follow.

A group has one result and one shape. Every other value in it is read only inside it, so the group
can run where its last node stands, and nothing in it is computed twice.
"""

from __future__ import annotations

import functools
from collections.abc import Callable

from ferrule.ir import Block, Node, Origin, Value

MAX_OPERANDS = 10
MAX_NODES = 32


class Group:
    """Elementwise `nodes` in order, perhaps the epilogue of a `leader` whose result they read."""

    def __init__(self, leader: Node | None = None) -> None:
        self.leader = leader
        self.nodes: list[Node] = []

    @property
    def last(self) -> Node:
        """The node that gives the group's result."""
        return self.nodes[-1] if self.nodes or self.leader is None else self.leader

    @property
    def origins(self) -> tuple[Origin, ...]:
        """Those of all its nodes, the leader's first."""
        members = [self.leader, *self.nodes] if self.leader else self.nodes
        return tuple(dict.fromkeys(origin for node in members for origin in node.origins))


def operands_of(nodes: list[Node]) -> list[Value]:
    """The values that `nodes` read and do not compute, in order of first use."""
    inside = {node.output for node in nodes}
    return list(
        dict.fromkeys(value for node in nodes for value in node.inputs if value not in inside)
    )


def _has_room(nodes: list[Node]) -> bool:
    return len(nodes) <= MAX_NODES and len(operands_of(nodes)) <= MAX_OPERANDS


def find_groups(
    block: Block,
    fuses: Callable[[Node], bool],
    leads: Callable[[Node], bool],
    *,
    has_room: Callable[[list[Node]], bool] = _has_room,
    retypes: Callable[[Node], bool] = lambda _: False,
) -> dict[Node, Group]:
    """The group of each node that `fuses`, and of each that `leads` one.

    The epilogue of a leader that `retypes` may end in another type than its own.
    """
    fuses = functools.cache(fuses)  # a node is asked about as each of its operands' reader too
    leaders = _leaders(block, fuses, leads)
    groups: dict[Node, Group] = {}
    for node in reversed(block):
        if node not in leaders:
            continue
        readers = {groups.get(user) if fuses(user) else None for user in node.output.users}
        group = readers.pop() if len(readers) == 1 else None
        # A chain that follows another leader is better off as that one's epilogue.
        if group and (
            node.output.shape != group.last.output.shape
            or leaders[node] not in (None, leaders[group.last])
        ):
            group = None
        if fuses(node):
            groups[node] = group = group if group and has_room([node, *group.nodes]) else Group()
            group.nodes.insert(0, node)
        elif group and (retypes(node) or group.last.output.dtype == node.output.dtype):
            groups[node], group.leader = group, node
    return groups


def _leaders(
    block: Block, fuses: Callable[[Node], bool], leads: Callable[[Node], bool]
) -> dict[Node, Node | None]:
    """For each node that fuses or leads, the last leader whose epilogue it could be part of."""
    leaders: dict[Node, Node | None] = {}
    places: dict[Node, int] = {}
    passed_on: dict[Value, Node] = {}
    for place, node in enumerate(block):
        if leads(node):
            leaders[node], places[node] = node, place
        elif fuses(node):
            found = [
                passed_on[value]
                for value in node.inputs
                if value in passed_on and value.shape == node.output.shape
            ]
            leaders[node] = max(found, key=places.__getitem__, default=None)
        if (leader := leaders.get(node)) and all(map(fuses, node.output.users)):
            passed_on[node.output] = leader
    return leaders
