"""Fused elementwise programs: as kernels of their own, and as epilogues."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ferrule.ir import DType, Node, Op, Value
from ferrule.ir.dtypes import dtype_name
from ferrule.targets.fusion import Group, operands_of
from ferrule.targets.rules.context import RuleLowering
from ferrule.targets.views import Order, View, shared_order

MAX_ARGUMENTS = 3


def elementwise(target: RuleLowering, _: Op, group: Group) -> View:
    """A group without a leader. Its result takes the memory order of its operands."""
    value, operands = group.last.output, operands_of(group.nodes or [group.last])
    views = [target.view(operand).broadcast_to(value.shape) for operand in operands]
    order = shared_order(views)
    result = target.allocate(target.stored_type(value), value.shape, order)
    target.call(
        "elementwise",
        [result.transpose(order)],
        [view.transpose(order) for view in views],
        **_program(group.nodes or [group.last], value, operands),
    )
    return result


def _program(nodes: Sequence[Node], result: Value, operands: Sequence[Value]) -> dict[str, Any]:
    """The attributes that csrc/cpu/fusion/program.h describes. `result` is value 0."""
    values = [result, *operands, *(node.output for node in nodes)]
    return {
        "functions": [node.op.mnemonic for node in nodes],
        "arguments": [
            values.index(node.inputs[i]) if i < len(node.inputs) else -1
            for node in nodes
            for i in range(MAX_ARGUMENTS)
        ],
        "dtypes": [dtype_name(value.dtype) for value in values],
    }


def is_bias(view: View) -> bool:
    """Whether it is one dense row repeated."""
    return view.has_dense_rows and view.varying_axes() in ([], [view.rank - 1])


class Epilogue:
    """The nodes that follow a group's leader. Its kernel may take some off the front itself.

    Views have the leader's shape, with its axes in `order`.

    Attributes:
        result: Where the leader's kernel writes: in `dtype`, or else the leader's own type.
    """

    def __init__(
        self, target: RuleLowering, group: Group, order: Order, dtype: DType | None = None
    ) -> None:
        assert group.leader is not None
        self._target, self._order = target, order
        self._nodes, self._head = list(group.nodes), group.leader.output
        self.result = self._allocate(self._head.dtype if dtype is None else dtype)

    def take_bias(self, dtype: DType | None = None) -> View | None:
        """What is added next, if that is one dense row repeated, and stored as any given type."""
        return self._take_addition(is_bias, dtype)

    def take_addend(self, dtype: DType | None = None) -> View | None:
        """What is added next, if that is dense, and stored as any given type."""
        return self._take_addition(lambda view: view.is_dense, dtype)

    def take_slopes(self) -> View | None:
        """The row of constant slopes of a leaky ReLU that comes next."""
        x, readers = self._head, [node for node in self._nodes if self._head in node.inputs]
        by_name = {node.op.mnemonic: node for node in readers}
        if len(readers) != 3 or by_name.keys() != {"less", "multiply", "where"}:
            return None
        less, product, choice = by_name["less"], by_name["multiply"], by_name["where"]
        bend, slope = less.inputs[1], product.inputs[product.inputs[0] is x]
        if (
            choice.inputs != (less.output, product.output, x)
            or len(less.output.users) + len(product.output.users) != 2
            or not (bend.is_constant and slope.is_constant)
            or np.any(bend.constant != 0)
        ):
            return None
        columns, axis = x.shape[self._order[-1]], self._order[-1] - x.rank
        along = slope.shape[axis] if slope.rank >= -axis else 1
        if not isinstance(columns, int) or slope.size != along:
            return None
        for node in (less, product, choice):
            self._advance(node)
        row = np.broadcast_to(np.asarray(slope.constant).ravel(), columns)
        return self._target.view(Value.literal(row, slope.dtype))

    def take_gate(self) -> dict[str, object]:
        """The fields of a hard swish that comes next, as `Gate` in csrc/cpu/micro/ has them."""
        x, nodes = self._head, list(self._nodes)
        products = [node for node in nodes if x in node.inputs and node.op.mnemonic == "multiply"]
        if not products or len(x.users) != 2:
            return {}
        product = products[-1]
        self._nodes.remove(product)
        slope = self._take_number("multiply")
        steps = [self._take_number(function) for function in ("add", "maximum", "minimum")]
        ramp = self._head
        if None in steps or set(product.inputs) != {x, ramp} or len(ramp.users) != 1:
            self._head, self._nodes = x, nodes
            return {}
        self._head = product.output
        divisor = self._take_number("divide")
        scale = self._take_number("multiply") if divisor is None else divisor
        numbers = (1.0 if number is None else number for number in (slope, *steps, scale))
        fields = dict(zip(("slope", "offset", "low", "high", "scale"), numbers, strict=True))
        return {**fields, "divides": divisor is not None}

    def take_bound(self, function: str, default: float) -> float:
        """The constant of a `minimum` or `maximum` that comes next."""
        bound = self._take_number(function)
        return default if bound is None else bound

    def rest(self) -> tuple[list[View], dict[str, Any]]:
        """The operands and the program of the nodes that are left. Value 0 is the sums so far."""
        others = self._other_operands()
        return list(map(self._view, others)), _program(self._nodes, self._head, others)

    def finish_apart(self) -> View:
        """The group's result, by a kernel of its own for the nodes that are left, if any are."""
        if not self._nodes:
            return self.result.untranspose(self._order)
        result = self._allocate(self._target.stored_type(self._nodes[-1].output))
        others = self._other_operands()
        program = _program(self._nodes, self._nodes[-1].output, [self._head, *others])
        self._target.call(
            "elementwise", [result], [self.result, *map(self._view, others)], **program
        )
        return result.untranspose(self._order)

    def _allocate(self, dtype: DType) -> View:
        return self._target.allocate(dtype, self._head.shape, self._order).transpose(self._order)

    def _other_operands(self) -> list[Value]:
        return [value for value in operands_of(self._nodes) if value is not self._head]

    def _view(self, value: Value) -> View:
        return self._target.view(value).broadcast_to(self._head.shape).transpose(self._order)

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

    def _take_number(self, function: str) -> float | None:
        """The constant that the next node applies to the sums so far, if that is `function`."""
        found = self._next(function)
        if found is None or (function == "divide" and found[0].inputs[0] is not self._head):
            return None
        number = found[1].constant if found[1].size == 1 else None
        if number is None or math.isnan(number.item()):
            return None
        self._advance(found[0])
        return float(number.item())

    def _take_addition(self, fits: Callable[[View], bool], dtype: DType | None) -> View | None:
        found = self._next("add")
        if found is None or not fits(view := self._view(found[1])):
            return None
        if dtype is not None and view.dtype != dtype:
            return None
        self._advance(found[0])
        return view
