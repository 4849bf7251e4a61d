"""An epilogue as the CPU's products and convolutions take it; see csrc/cpu/epilogue.h."""

from __future__ import annotations

import math
from typing import Any

from ferrule.targets.fusion import Group
from ferrule.targets.rules.concatenation import place_in_concatenation
from ferrule.targets.rules.context import RuleLowering
from ferrule.targets.rules.elementwise import Epilogue
from ferrule.targets.views import Order


class CpuEpilogue(Epilogue):
    """A bias, a residual and a clamp come off the front, in that order, to be done in registers.

    A kernel that `spaces_rows` can write its result straight into a concatenation. An addend
    rules that out, since it is read with the result's strides.

    Attributes:
        operands, attributes: What to add to those of the kernel call.
    """

    def __init__(
        self, cpu: RuleLowering, group: Group, order: Order, *, spaces_rows: bool = False
    ) -> None:
        super().__init__(cpu, group, order)
        bias, addend = self.take_bias(), self.take_addend()
        low, high = self.take_bound("maximum", -math.inf), self.take_bound("minimum", math.inf)
        if spaces_rows and addend is None:
            place = place_in_concatenation(cpu, group.last.output, order)
            self.result = place.transpose(order) if place else self.result
        rest, program = self.rest()
        self.operands = [view for view in (bias, addend, *rest) if view is not None]
        self.attributes: dict[str, Any] = {
            "has_bias": bias is not None,
            "has_addend": addend is not None,
            "clamps": (low, high) != (-math.inf, math.inf),
            "low": low,
            "high": high,
            **program,
        }
