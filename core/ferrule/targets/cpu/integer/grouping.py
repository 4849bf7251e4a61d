"""Which nodes run as chains."""

from __future__ import annotations

from collections.abc import Iterable

from ferrule.ir import Block, Node
from ferrule.ops.casting import Cast
from ferrule.ops.integer import CODE_DTYPES, IntegerConv, IntegerMatMul
from ferrule.targets.cpu.integer.chains import steps_of
from ferrule.targets.fusion import MOST_NODES, MOST_OPERANDS, Group, find_groups, operands_of


def find_chains(block: Block) -> dict[Node, Group]:
    """The group of each node in a chain: one that follows a product, or reads or writes codes."""
    if not _touches_codes(block):
        return {}
    groups = find_groups(block, _is_link, _is_product, has_room=_has_room, retypes=True)
    distinct = list(dict.fromkeys(groups.values()))
    for group in distinct:
        _end_in_codes(group, groups)
    wanted = {group for group in distinct if group.leader or _touches_codes(group.nodes)}
    return {node: group for node, group in groups.items() if group in wanted}


def _touches_codes(nodes: Iterable[Node]) -> bool:
    chosen = (node for node in nodes if isinstance(node.op, Cast) or _is_product(node))
    return any(x.dtype in CODE_DTYPES for node in chosen for x in (node.inputs[0], node.output))


def _is_product(node: Node) -> bool:
    return isinstance(node.op, (IntegerMatMul, IntegerConv))


def _is_link(node: Node) -> bool:
    return steps_of(node) is not None


def _has_room(nodes: list[Node]) -> bool:
    """A chain takes any number of scalars."""
    tensors = [x for x in operands_of(nodes) if x.size != 1 or x.dtype in CODE_DTYPES]
    return len(nodes) <= MOST_NODES and len(tensors) <= MOST_OPERANDS


def _end_in_codes(group: Group, groups: dict[Node, Group]) -> None:
    """Leave a last dequantisation to the chain that reads it: codes are less to write and read."""
    nodes, readers = group.nodes, {groups.get(user) for user in group.last.output.users}
    places = [place for place, node in enumerate(nodes, 1) if node.output.dtype in CODE_DTYPES]
    if not places or len(readers) != 1 or (reader := readers.pop()) is None:
        return
    head, tail = nodes[: places[-1]], nodes[places[-1] :]
    earlier = {node.output for node in (group.leader, *head[:-1]) if node}
    if (
        tail
        and head[-1].output.shape == reader.last.output.shape
        and earlier.isdisjoint(operands_of(tail))
        and reader.leader not in group.last.output.users
        and _has_room(tail + reader.nodes)
    ):
        group.nodes, reader.nodes = head, tail + reader.nodes
        groups.update(dict.fromkeys(tail, reader))
