"""Which nodes the CPU fuses. An integer product's epilogue requantises, and so changes the type."""

from __future__ import annotations

from collections.abc import Callable

from ferrule.ir import Block, Node
from ferrule.ops.quantization.integer import CODE_DTYPES, IntegerConv, IntegerMatMul
from ferrule.targets.fusion import MAX_NODES, MAX_OPERANDS, Group, find_groups, operands_of

_MAX_NUMBERS = 20


def cpu_groups(
    block: Block, fuses: Callable[[Node], bool], leads: Callable[[Node], bool]
) -> dict[Node, Group]:
    """The group of each node that `fuses`, and of each that `leads` one."""
    groups = find_groups(block, fuses, leads, has_room=_has_room, retypes=has_integer_sums)
    for group in list(dict.fromkeys(groups.values())):
        _end_in_bytes(group, groups)
    return groups


def has_integer_sums(node: Node) -> bool:
    """Whether a product's sums are kept apart from its result, which may be of any type."""
    return isinstance(node.op, (IntegerMatMul, IntegerConv))


def _has_room(nodes: list[Node]) -> bool:
    """Operands that are single numbers cost little."""
    operands = operands_of(nodes)
    tensors = sum(value.size != 1 for value in operands)
    fits = tensors <= MAX_OPERANDS and len(operands) - tensors <= _MAX_NUMBERS
    return fits and len(nodes) <= MAX_NODES


def _end_in_bytes(group: Group, groups: dict[Node, Group]) -> None:
    """Leave a last dequantisation to the group that reads it: bytes are less to write and read."""
    nodes = group.nodes
    places = [place for place, node in enumerate(nodes, 1) if node.output.dtype in CODE_DTYPES]
    if not places or (group.leader and not has_integer_sums(group.leader)):
        return
    readers = {groups.get(user) for user in group.last.output.users}
    if len(readers) != 1 or (reader := readers.pop()) is None:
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
