"""An epilogue as the CPU's products and convolutions take it; see csrc/cpu/fusion/epilogue.h."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ferrule.ir import FLOAT32, Dim
from ferrule.ops.nn.convolution import Conv
from ferrule.targets.cpu.context import CpuLowering
from ferrule.targets.fusion import Group
from ferrule.targets.rules.concatenation import place_in_concatenation
from ferrule.targets.rules.elementwise import Epilogue
from ferrule.targets.rules.windows import is_depthwise
from ferrule.targets.views import Order, View

_CONFLICTING, _CACHE_LINE = 128, 16  # floats


class CpuEpilogue(Epilogue):
    """Float sums take a bias, a residual, a leaky ReLU, a hard swish and a clamp in registers.

    A kernel that `spaces_rows` can write its result straight into a concatenation, or with gaps.
    An addend rules that out, since it is read with the result's strides.
    """

    def __init__(
        self, cpu: CpuLowering, group: Group, order: Order, *, spaces_rows: bool = False
    ) -> None:
        assert group.leader is not None
        super().__init__(cpu, group, order, cpu.precision.result_type(group))
        bias, addend, slopes, low, high = None, None, None, -math.inf, math.inf
        gate: dict[str, object] = {}
        if self._head.dtype == FLOAT32:
            bias = self.take_bias(FLOAT32)
            addend = self.take_addend(
                None if cpu.precision.takes_rounded(group.leader) else FLOAT32
            )
            slopes, gate = self.take_slopes(), self.take_gate()
            low, high = self.take_bound("maximum", low), self.take_bound("minimum", high)
        if spaces_rows and addend is None:
            place = place_in_concatenation(cpu, group.last.output, order)
            self.result = place.transpose(order) if place else _staggered(cpu, group, self.result)
        rest, program = self.rest()
        self._operands = [view for view in (bias, addend, slopes, *rest) if view is not None]
        self._attributes = {
            "has_bias": bias is not None,
            "has_addend": addend is not None,
            "has_slopes": slopes is not None,
            "clamps": (low, high) != (-math.inf, math.inf),
            "low": low,
            "high": high,
            **{f"gate_{name}": field for name, field in gate.items()},
            **program,
        }

    def call(
        self,
        kernel: str,
        operands: Sequence[View],
        parameters: Sequence[Dim] = (),
        **attributes: object,
    ) -> View:
        """Call a kernel that ends in this epilogue, and give the group's result."""
        operands = [*operands, *self._operands]
        self._target.call(
            kernel, [self.result], operands, parameters, **attributes, **self._attributes
        )
        return self.result.untranspose(self._order)


def _staggered(cpu: CpuLowering, group: Group, image: View) -> View:
    """The image with a gap after each pixel, if that helps the depthwise layers that read it.

    Those take one cache line of many pixels, which must not all fall into a few sets of the cache.
    """
    value, (*places, channels) = group.last.output, image.shape
    if image.dtype != FLOAT32 or not isinstance(channels, int) or channels % _CONFLICTING:
        return image
    for user in value.users:
        if not isinstance(user.op, Conv) or not is_depthwise(user.op, user.inputs[1].shape):
            return image
    return cpu.allocate(FLOAT32, (*places, channels + _CACHE_LINE)).slice(len(places), 0, channels)
