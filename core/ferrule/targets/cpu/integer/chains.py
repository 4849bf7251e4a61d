"""The elementwise arithmetic around integer products, as csrc/cpu/integer/chain.h runs it."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence

from ferrule.ir import FLOAT32, INT32, Dim, Node, Op, Value, finite_range
from ferrule.ops.casting import Cast
from ferrule.ops.elementwise import Elementwise
from ferrule.ops.integer import CODE_DTYPES
from ferrule.targets.cpu.context import CpuLowering
from ferrule.targets.fusion import Group, operands_of
from ferrule.targets.views import Order, View, shared_order

_ARITHMETIC = {"add", "subtract", "multiply", "divide", "minimum", "maximum"}
_COMMUTATIVE = _ARITHMETIC - {"subtract", "divide"}


def steps_of(node: Node) -> list[str] | None:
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


def _is_code(value: Value) -> bool:
    """Whether a float is one number, which 8 bits would hold."""
    if value.size != 1:
        return False
    if value.constant is not None:
        return value.constant.item() in range(-128, 256)
    node = value.producer
    return node is not None and isinstance(node.op, Cast) and node.inputs[0].dtype in CODE_DTYPES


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
        if not self._quantize(value):
            assert value.producer is not None
            self._apply(value.producer, steps_of(value.producer) or [])
        if self._uses[value] > 1:
            self._keep(value)

    def _apply(self, node: Node, steps: list[str]) -> None:
        first, second = node.inputs[0], node.inputs[-1]
        if len(node.inputs) > 1 and second not in self._sources:
            if first in self._sources and node.op.mnemonic in _COMMUTATIVE:
                first, second = second, first
            else:
                self._compute(second)
                self._keep(second)
        self._compute(first)
        source = self._sources[second] if len(node.inputs) > 1 else -1
        self._steps += [(step, source) for step in steps]

    def _quantize(self, codes: Value) -> bool:
        """Do `cast(clip(round(x) + zero, low, high))` in one step, if that is what `codes` is."""
        if codes.dtype not in CODE_DTYPES or codes.producer is None:
            return False
        x, *highs = self._undo(codes.producer.inputs[0], "minimum")
        x, *lows = self._undo(x, "maximum")
        rounded, *zeros = self._undo(x, "add")
        (x,), scalars = self._undo(rounded, "round"), [*lows, *highs, *zeros]
        if x is rounded or not (lows and highs and all(map(_is_code, scalars))):
            return False
        low, high = _bounds(lows[0])[0], _bounds(highs[0])[1]
        if not -math.inf < low <= high < math.inf or not set(zeros) <= set(self.operands):
            return False
        if x.producer is not None and self._undo(x, "divide")[0] is not x and self._uses[x] == 1:
            self._apply(x.producer, ["divide_for_codes"])
        else:
            self._compute(x)
        self._steps.append(("quantize", self._sources[zeros[0]] if zeros else -1))
        self._ranges += [int(low), int(high)]
        return True

    def _undo(self, value: Value, function: str) -> Sequence[Value]:
        """The operands if this function is yet to compute `value`; otherwise just `value`."""
        node = value.producer
        is_pending = node and value not in self._sources and node.op == Elementwise(function)
        return node.inputs if node and is_pending else [value]

    def _keep(self, value: Value) -> None:
        if value not in self._sources:
            self._steps.append(("keep", self._next_slot))
            self._sources[value] = self._next_slot
            self._next_slot += 1


def chain(cpu: CpuLowering, _: Op, group: Group) -> View:
    """A chain without a leader. Its result takes the memory order of its operands."""
    steps = Chain(group)
    return steps.call(cpu, "chain", shared_order(steps.views(cpu)), [])
