"""What the rewrites ask about a dequantised tensor."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from ferrule import ops
from ferrule.ir import FLOAT32, Value
from ferrule.ops.quantization.linear import Dequantize
from ferrule.passes.rewrites.queries import op_of, operands_of


class Coded(NamedTuple):
    """The op and the operands of a `Dequantize`."""

    op: Dequantize
    codes: Value
    scale: Value
    zero: Value

    @classmethod
    def of(cls, real: Value) -> Coded:
        """Those of what a pattern has found to be one."""
        return cls(op_of(real, Dequantize), *operands_of(real))

    def aligned(self, parameter: Value) -> Value:
        """A parameter with as many axes as the codes."""
        return ops.unsqueeze(parameter, range(self.codes.rank - parameter.rank))

    def axes_of(self, parameter: Value) -> set[int]:
        """The axes of the codes along which a parameter may vary."""
        places = enumerate(parameter.shape, self.codes.rank - parameter.rank)
        return {axis for axis, size in places if size != 1}

    @property
    def axes(self) -> set[int]:
        """The axes along which either parameter may vary."""
        return self.axes_of(self.scale) | self.axes_of(self.zero)

    def moved(self, codes: Value, move: Callable[[Value], Value] = lambda x: x) -> Coded:
        """Other codes, whose parameters are these after a `move`, if they are not scalars."""
        scale, zero = (move(self.aligned(x)) if x.rank else x for x in (self.scale, self.zero))
        return Coded(self.op, codes, scale, zero)

    def real(self, axis: int = -1) -> Value:
        """The floats. Any blocks lie along `axis`."""
        return ops.dequantize(
            self.codes, self.scale, self.zero, FLOAT32, axis=axis, block=self.op.block
        )
