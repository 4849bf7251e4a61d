"""Fused elementwise programs: as kernels of their own, and as epilogues."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from ferrule.ir import Node, Op, Value
from ferrule.ir.dtypes import dtype_name
from ferrule.targets.cpu.context import CpuLowering
from ferrule.targets.fusion import Group, operands_of
from ferrule.targets.views import Order, View, shared_order

_MOST_ARGUMENTS = 3


def elementwise(cpu: CpuLowering, _: Op, group: Group) -> View:
    """A group without a leader. Its result takes the memory order of its operands."""
    value, operands = group.last.output, operands_of(group.nodes or [group.last])
    views = [cpu.view(operand).broadcast_to(value.shape) for operand in operands]
    order = shared_order(views)
    result = cpu.allocate(value.dtype, value.shape, order)
    program = _program(group.nodes or [group.last], value, operands)
    cpu.call(
        "elementwise",
        [result.transpose(order)],
        [view.transpose(order) for view in views],
        **program,
    )
    return result


def _program(nodes: Sequence[Node], result: Value, operands: Sequence[Value]) -> dict[str, Any]:
    """The attributes that csrc/cpu/fused.h describes. `result` is value 0."""
    values = [result, *operands, *(node.output for node in nodes)]
    return {
        "functions": [node.op.mnemonic for node in nodes],
        "arguments": [
            values.index(node.inputs[i]) if i < len(node.inputs) else -1
            for node in nodes
            for i in range(_MOST_ARGUMENTS)
        ],
        "dtypes": [dtype_name(value.dtype) for value in values],
    }


class Epilogue:
    """A group's nodes as its leader's kernel takes them; see csrc/cpu/epilogue.h.

    A bias, a residual and a clamp come off the front, in that order, to be done in registers.

    Attributes:
        result: The group's result, with the leader's axes in `order`.
        operands, attributes: What to add to those of the kernel call.
    """

    def __init__(self, cpu: CpuLowering, group: Group, order: Order) -> None:
        assert group.leader is not None
        self._cpu, self._order = cpu, order
        self._nodes, self._head = list(group.nodes), group.leader.output
        self.result = cpu.allocate(self._head.dtype, self._head.shape, order).transpose(order)
        self.operands: list[View] = []
        has_bias, has_addend = (
            self._take_addition(_is_bias),
            self._take_addition(lambda view: view.is_dense),
        )
        low, high = self._take_bound("maximum", -math.inf), self._take_bound("minimum", math.inf)
        rest = [value for value in operands_of(self._nodes) if value is not self._head]
        self.operands += map(self._view, rest)
        self.attributes: dict[str, Any] = {
            "has_bias": has_bias,
            "has_addend": has_addend,
            "clamps": (low, high) != (-math.inf, math.inf),
            "low": low,
            "high": high,
            **_program(self._nodes, self._head, rest),
        }

    def _view(self, value: Value) -> View:
        return self._cpu.view(value).broadcast_to(self._head.shape).transpose(self._order)

    def _next(self, function: str) -> tuple[Node, Value] | None:
        """The one node that reads the sums so far, and its other operand, if it is `function`."""
        readers = [node for node in self._nodes if self._head in node.inputs]
        if len(readers) != 1 or readers[0].op.mnemonic != function:
            return None
        (node,) = readers
        other = node.inputs[node.inputs[0] is self._head]
        return None if other is self._head or other.producer in self._nodes else (node, other)

    def _advance(self, node: Node) -> None:
        self._nodes.remove(node)
        self._head = node.output

    def _take_addition(self, fits: Callable[[View], bool]) -> bool:
        found = self._next("add")
        if found is None or not fits(view := self._view(found[1])):
            return False
        self.operands.append(view)
        self._advance(found[0])
        return True

    def _take_bound(self, function: str, default: float) -> float:
        found = self._next(function)
        bound = found[1].constant if found and found[1].size == 1 else None
        if found is None or bound is None or math.isnan(bound.item()):
            return default
        self._advance(found[0])
        return float(bound.item())


def _is_bias(view: View) -> bool:
    return view.has_dense_rows and view.varying_axes() in ([], [view.rank - 1])
