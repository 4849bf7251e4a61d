"""Lowering to the CPU's kernels."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from ferrule import _native
from ferrule.ir import Dim, Value, dims
from ferrule.ops.movement import concrete
from ferrule.targets.arrangement import Arrangement
from ferrule.targets.cpu import machine
from ferrule.targets.cpu.bands import Link, banded, continues
from ferrule.targets.cpu.weights import Encoding, Weights, packed_shape
from ferrule.targets.rules.context import RuleLowering, Rules
from ferrule.targets.schedule import Call
from ferrule.targets.views import View

# Smaller products do not repay the balancing of their rows, or only wait for their weights.
_LEAST_PAIRED_ROWS, _LEAST_PAIRED_DEPTH, _LEAST_PAIRED_COLUMNS = 24, 64, 96


class CpuLowering(RuleLowering):
    """Calls the kernels of one instruction set.

    Attributes:
        isa: The instruction set for floats.
        reorders: Whether a kernel may use an algorithm that rounds otherwise than the plain sum.
    """

    def __init__(
        self, rules: Rules, seed: int | None, isa: str, threads: int, *, reorders: bool
    ) -> None:
        super().__init__(rules, seed)
        self.isa, self.reorders = isa, reorders
        self._weights = Weights(isa, threads, self.strings)
        self._latest: Call | None = None
        self._chain: list[Link] = []  # what the latest call is made of

    @functools.cached_property
    def has_tiles(self) -> bool:
        """Whether products of floats may use AMX."""
        return self.reorders and machine.uses_amx()

    @functools.cached_property
    def integer_set(self) -> str:
        """The instruction set for products of codes, chosen when the first is met."""
        return machine.integer_set()

    @property
    def panel_width(self) -> int:
        """The columns in a panel of floats."""
        return _native.panel_width(self.isa)

    def call(
        self,
        kernel: str,
        results: Sequence[View],
        operands: Sequence[View] = (),
        parameters: Sequence[Dim] = (),
        **attributes: object,
    ) -> None:
        made = _native.cpu_kernel(kernel, self.isa, attributes)
        self.emit(kernel, made, results, operands, parameters)
        calls = self._segment().calls
        link = Link(calls[-1], attributes)
        follows = len(calls) > 1 and calls[-2] is self._latest
        if self.reorders and follows and continues(self._chain, link):
            self._chain.append(link)
            calls[-2:] = [banded(self._chain, self.isa)]
        else:
            self._chain = [link]
        self._latest = calls[-1]

    def place(self, value: Value, arrangement: Arrangement) -> View:
        return self._weights.dense(value, arrangement)

    def encoded(self, value: Value, encoding: Encoding) -> View:
        """A constant in a layout of some kernel's own."""
        return self._weights.encoded(value, encoding)

    def paired(self, value: Value, arrangement: Arrangement, rows: Dim) -> View | None:
        """Like `packed`, for a paired product with these rows, if that is quicker and as right."""
        if not (self.reorders and value.is_constant and machine.pairs_terms(self.isa)):
            return None
        *groups, segments, depth, columns = concrete(arrangement.arranged_shape)
        repays = (
            segments * depth >= _LEAST_PAIRED_DEPTH
            and columns >= _LEAST_PAIRED_COLUMNS
            and dims.less(rows, _LEAST_PAIRED_ROWS) != 1
        )
        is_single = all(size == 1 for size in groups)
        return self._weights.paired(value, arrangement) if repays and is_single else None

    def packed(self, value: Value, arrangement: Arrangement) -> View:
        """Like `arranged`, in the panels that matrix products take."""
        if value.is_constant:
            return self._weights.packed(value, arrangement)
        source = self.arranged_view(value, arrangement)
        shape = packed_shape(source.shape, self.panel_width)
        result = self.allocate(value.dtype, shape)
        self.call("pack", [result], [source])
        return result
