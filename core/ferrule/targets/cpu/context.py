"""What the rules for the CPU lower a graph with."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from ferrule import _native
from ferrule.ir import INT64, Block, Dim, DType, Node, Value
from ferrule.ir.dtypes import dtype_name
from ferrule.targets.cpu.weights import Arrangement, Weights, packed_shape
from ferrule.targets.fusion import Group
from ferrule.targets.lowering import Lowering
from ferrule.targets.views import View

Rule = Callable[["CpuLowering", Any, Group], View | Sequence[View]]
"""Takes the op of a group's leader, or of its last node, and calls kernels for its results."""


@dataclass(frozen=True)
class Options:
    """What a program for the CPU is compiled for."""

    isa: str
    threads: int
    seed: int | None


class CpuLowering(Lowering):
    """Lowers a graph whose nodes have rules, or else run as host kernels."""

    def __init__(
        self,
        options: Options,
        find_rule: Callable[[Node], Rule | None],
        find_groups: Callable[[Block], dict[Node, Group]],
    ) -> None:
        super().__init__()
        self.options = options
        self._find_rule, self._find_groups = find_rule, find_groups
        self._weights = Weights(options.isa, options.threads, self.strings)

    def call(
        self,
        kernel: str,
        results: Sequence[View],
        operands: Sequence[View] = (),
        parameters: Sequence[Dim] = (),
        **attributes: object,
    ) -> None:
        """Call one of the kernels that csrc/cpu/kernels.h describes."""
        self.emit(
            kernel,
            _native.cpu_kernel(kernel, self.options.isa, attributes),
            results,
            operands,
            parameters,
        )

    def arranged(self, value: Value, arrangement: Arrangement) -> View:
        """A weight, arranged and row-major: now if it is a constant, otherwise in every run."""
        if value.is_constant:
            return self._weights.dense(value, arrangement)
        return self.dense(self._arranged_view(value, arrangement))

    def packed(self, value: Value, arrangement: Arrangement) -> View:
        """Likewise, in the panels that matrix products take."""
        if value.is_constant:
            return self._weights.packed(value, arrangement)
        source = self._arranged_view(value, arrangement)
        result = self.allocate(
            value.dtype, packed_shape(source.shape, _native.panel_width(self.options.isa))
        )
        self.call("pack", [result], [source])
        return result

    def _arranged_view(self, value: Value, arrangement: Arrangement) -> View:
        return self.reshape(self.view(value), arrangement.shape).transpose(arrangement.order)

    def groups(self, block: Block) -> dict[Node, Group]:
        return self._find_groups(block)

    def compute(self, group: Group) -> Sequence[View] | None:
        node = group.leader or group.last
        if (rule := self._find_rule(node)) is None:
            return None
        results = rule(self, node.op, group)
        return [results] if isinstance(results, View) else results

    def place_constant(self, value: Value) -> View:
        return self._weights.dense(value, Arrangement.reshaping(value.shape))

    def write_dims(self, sizes: Sequence[Dim], dtype: DType) -> View:
        numbers = self.allocate(INT64, (len(sizes),))
        self.call("integers", [numbers], parameters=sizes, ramp=False)
        if dtype == INT64:
            return numbers
        result = self.allocate(dtype, numbers.shape)
        dtypes = [dtype_name(item) for item in (dtype, INT64, dtype)]
        self.call(
            "elementwise",
            [result],
            [numbers],
            functions=["cast"],
            arguments=[1, -1, -1],
            dtypes=dtypes,
        )
        return result

    def copy_into(self, result: View, source: View) -> None:
        self.call("copy", [result], [source])
