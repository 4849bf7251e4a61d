"""What rules lower a graph with."""

from __future__ import annotations

import abc
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from ferrule.ir import INT64, Block, Dim, DType, Node, Value
from ferrule.ir.dtypes import dtype_name
from ferrule.targets.fusion import Group
from ferrule.targets.lowering import Lowering
from ferrule.targets.views import View
from ferrule.targets.weight_layout import WeightLayout

Rule = Callable[[Any, Any, Group], View | Sequence[View]]
"""Takes a target's `RuleLowering` and the op of a group's leader, or else of its last node, and
calls kernels for the group's results."""


class Rules(Protocol):
    """A target's choices."""

    def find(self, node: Node) -> Rule | None:
        """The rule for a node, if there is one for its types."""

    def groups(self, block: Block) -> dict[Node, Group]:
        """The nodes of a block that are fused."""


class RuleLowering(Lowering):
    """Lowers a graph whose nodes have rules, or else run as host kernels.

    Attributes:
        seed: The model's, for its random ops.
        joined: For a concatenation, its result and how many parts, from the first, are there.
    """

    def __init__(self, rules: Rules, seed: int | None) -> None:
        super().__init__()
        self._rules, self.seed = rules, seed
        self.joined: dict[Node, tuple[View, int]] = {}

    @abc.abstractmethod
    def call(
        self,
        kernel: str,
        results: Sequence[View],
        operands: Sequence[View] = (),
        parameters: Sequence[Dim] = (),
        **attributes: object,
    ) -> None:
        """Call a kernel by name. csrc/cpu/kernels/kernels.h describes each, for every target."""

    @abc.abstractmethod
    def place(self, value: Value, layout: WeightLayout) -> View:
        """Put a constant, in `layout` and then row-major, where kernels can read it."""

    def stored_type(self, value: Value) -> DType:
        """What to write a value as. A target whose kernels convert as they go may narrow it."""
        return value.dtype

    def dense_weight(self, value: Value, layout: WeightLayout) -> View:
        """A weight, in `layout` and row-major: now if it is a constant, otherwise in every run."""
        if value.is_constant:
            return self.place(value, layout)
        return self.dense(self.weight_view(value, layout))

    def weight_view(self, value: Value, layout: WeightLayout) -> View:
        """A weight, in `layout` by its strides alone."""
        return self.reshape(self.view(value), layout.shape).transpose(layout.order)

    def groups(self, block: Block) -> dict[Node, Group]:
        return self._rules.groups(block)

    def compute(self, group: Group) -> Sequence[View] | None:
        node = group.leader or group.last
        if (rule := self._rules.find(node)) is None:
            return None
        results = rule(self, node.op, group)
        return [results] if isinstance(results, View) else results

    def place_constant(self, value: Value) -> View:
        return self.place(value, WeightLayout.reshaping(value.shape))

    def write_dims(self, sizes: Sequence[Dim], dtype: DType) -> View:
        numbers = self.allocate(INT64, (len(sizes),))
        self.call("integers", [numbers], parameters=sizes, ramp=False)
        return numbers if dtype == INT64 else self.cast(numbers, dtype)

    def cast(self, view: View, dtype: DType) -> View:
        """A dense copy in another type."""
        result = self.allocate(dtype, view.shape)
        dtypes = [dtype_name(item) for item in (dtype, view.dtype, dtype)]
        self.call(
            "elementwise",
            [result],
            [view],
            functions=["cast"],
            arguments=[1, -1, -1],
            dtypes=dtypes,
        )
        return result

    def copy_into(self, result: View, source: View) -> None:
        self.call("copy", [result], [source])
