"""The elementwise arithmetic around integer products, as csrc/cpu/integer/chain.h runs it."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence

from ferrule.ir import FLOAT32, INT32, Block, Dim, Node, Op, Value, finite_range
from ferrule.ops.casting import Cast
from ferrule.ops.elementwise import Elementwise
from ferrule.ops.integer import CODE_DTYPES, IntegerConv, IntegerMatMul
from ferrule.targets.cpu.context import CpuLowering
from ferrule.targets.fusion import MOST_NODES, MOST_OPERANDS, Group, find_groups, operands_of
from ferrule.targets.views import Order, View, shared_order

_ARITHMETIC = {"add", "subtract", "multiply", "divide", "minimum", "maximum"}
_COMMUTATIVE = _ARITHMETIC - {"subtract", "divide"}


def find_chains(block: Block) -> dict[Node, Group]:
    """The group of each node in a chain: one that follows a product, or reads or writes codes."""
    if not any(value.dtype in CODE_DTYPES for value in _tensors_of_casts_and_products(block)):
        return {}
    groups = find_groups(block, _is_link, _is_product, has_room=_has_room, retypes=True)
    for group in dict.fromkeys(groups.values()):
        _end_in_codes(group, groups)
    wanted = {
        group
        for group in set(groups.values())
        if group.leader
        or any(value.dtype in CODE_DTYPES for value in _tensors_of_casts_and_products(group.nodes))
    }
    return {node: group for node, group in groups.items() if group in wanted}


def _tensors_of_casts_and_products(nodes: Block | list[Node]) -> list[Value]:
    chosen = (node for node in nodes if isinstance(node.op, Cast) or _is_product(node))
    return [value for node in chosen for value in (*node.inputs, node.output)]


def _is_product(node: Node) -> bool:
    return isinstance(node.op, (IntegerMatMul, IntegerConv))


def _is_link(node: Node) -> bool:
    return _steps_of(node) is not None


def _steps_of(node: Node) -> list[str] | None:
    """What does a node's work, once its first operand is in the accumulator, if anything does."""
    if not isinstance(node.op, (Cast, Elementwise)):
        return None
    name, source, target = node.op.mnemonic, node.inputs[0].dtype, node.output.dtype
    if isinstance(node.op, Elementwise):
        if source == target == FLOAT32 and (len(node.inputs) == 1 or name in _ARITHMETIC):
            return [name]
        return [f"{name}_integer"] if source == INT32 and name in ("add", "subtract") else None
    if source in (INT32, *CODE_DTYPES) and target in (INT32, FLOAT32):
        return ["to_float"] if target == FLOAT32 else []
    if source == FLOAT32 and target in CODE_DTYPES:
        (low, high), (least, most) = _bounds(node.inputs[0]), finite_range(target)
        return ["to_integer"] if least <= low and high <= most else None
    return None


def _bounds(value: Value, depth: int = 2) -> tuple[float, float]:
    """What a float that is not NaN lies between, going by the clamp that it comes from."""
    node = value.producer
    if value.is_constant and value.size == 1:
        assert value.constant is not None
        if not math.isnan(number := value.constant.item()):
            return number, number
    elif node and depth and node.op in (Elementwise("minimum"), Elementwise("maximum")):
        choose = min if node.op.mnemonic == "minimum" else max
        lows, highs = zip(*(_bounds(item, depth - 1) for item in node.inputs), strict=True)
        return choose(lows), choose(highs)
    return -math.inf, math.inf


def _whole_number(value: Value) -> int | None:
    """A constant scalar, if it is whole and so small that adding it to a code is exact."""
    low, high = _bounds(value, depth=0)
    return int(low) if low == high and abs(low) < 2**16 and low == int(low) else None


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


class Chain:
    """A group's nodes as steps for one accumulator.

    Attributes:
        operands: The values that it reads, other than the sums of the group's leader.
        attributes: What to add to those of the kernel call.
    """

    def __init__(self, group: Group) -> None:
        self._result = group.last.output
        sums = [group.leader.output] if group.leader else []
        self.operands = [value for value in operands_of(group.nodes) if value not in sums]
        self._sources = dict.fromkeys(sums, 0) | {x: i for i, x in enumerate(self.operands, 1)}
        self._next_slot = 1 + len(self.operands)
        self._uses = Counter(value for node in group.nodes for value in node.inputs)
        self._steps: list[tuple[str, int]] = []
        self._ranges: list[int] = []
        self._compute(self._result)
        steps, sources = zip(*self._steps, strict=True)
        self.attributes: dict[str, object] = {
            "steps": steps,
            "sources": sources,
            "ranges": self._ranges,
        }

    def views(self, cpu: CpuLowering) -> list[View]:
        """The operands, in the result's shape."""
        return [cpu.view(value).broadcast_to(self._result.shape) for value in self.operands]

    def call(
        self,
        cpu: CpuLowering,
        kernel: str,
        order: Order,
        operands: Sequence[View],
        parameters: Sequence[Dim] = (),
        **attributes: object,
    ) -> View:
        """Call a kernel that ends in this chain, and sees its result's axes in `order`."""
        views = [view.transpose(order) for view in self.views(cpu)]
        result = cpu.allocate(self._result.dtype, self._result.shape, order)
        results, attributes = [result.transpose(order)], attributes | self.attributes
        cpu.call(kernel, results, [*operands, *views], parameters, **attributes)
        return result

    def _compute(self, value: Value) -> None:
        """Leave `value` in the accumulator."""
        if value in self._sources:
            self._steps.append(("load", self._sources[value]))
            return
        if (found := self._quantization(value)) is not None:
            self._compute(found[0])
            self._steps.append(("quantize", -1))
            self._ranges += found[1]
        else:
            assert value.producer is not None
            self._compute_node(value.producer)
        if self._uses[value] > 1:
            self._keep(value)

    def _compute_node(self, node: Node) -> None:
        first, second = node.inputs[0], node.inputs[-1]
        if len(node.inputs) > 1 and second not in self._sources:
            if first in self._sources and node.op.mnemonic in _COMMUTATIVE:
                first, second = second, first
            else:
                self._compute(second)
                self._keep(second)
        self._compute(first)
        source = self._sources[second] if len(node.inputs) > 1 else -1
        self._steps += [(step, source) for step in _steps_of(node) or ()]

    def _quantization(self, codes: Value) -> tuple[Value, list[int]] | None:
        """The `x`, low, high and zero of `cast(clip(round(x) + zero, low, high))`, in one step."""

        def undo(value: Value, function: str) -> tuple[Value, int | None]:
            node = value.producer
            if value in self._sources or node is None or node.op != Elementwise(function):
                return value, None
            number = _whole_number(node.inputs[1]) if len(node.inputs) > 1 else 0
            return (value, None) if number is None else (node.inputs[0], number)

        if codes.dtype not in CODE_DTYPES or codes.producer is None:
            return None
        x, high = undo(codes.producer.inputs[0], "minimum")
        x, low = undo(x, "maximum")
        x, zero = undo(x, "add")
        x, rounds = undo(x, "round")
        if high is None or low is None or rounds is None or low > high:
            return None
        return x, [low, high, zero or 0]

    def _keep(self, value: Value) -> None:
        if value not in self._sources:
            self._steps.append(("keep", self._next_slot))
            self._sources[value] = self._next_slot
            self._next_slot += 1


def chain(cpu: CpuLowering, _: Op, group: Group) -> View:
    """A chain without a leader. Its result takes the memory order of its operands."""
    steps = Chain(group)
    return steps.call(cpu, "chain", shared_order(steps.views(cpu)), [])
