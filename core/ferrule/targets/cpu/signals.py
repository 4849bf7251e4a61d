"""Rules for resampling and for the Fourier transform."""

from __future__ import annotations

from ferrule.ir import FLOAT32, Node, dims
from ferrule.ir.dtypes import is_narrow
from ferrule.ops.math.spectral import Fourier
from ferrule.ops.quantization.integer import CODE_DTYPES
from ferrule.ops.vision.blending import Blend
from ferrule.targets.cpu.context import CpuLowering
from ferrule.targets.fusion import Group
from ferrule.targets.rules.context import Rule
from ferrule.targets.rules.movement import order_after_gathering
from ferrule.targets.views import View


def rule_for(node: Node) -> Rule | None:
    """A blend sums in float32, and converts bytes as it reads them."""
    if isinstance(node.op, Fourier):
        return None if is_narrow(node.output.dtype) else fourier
    suits = node.output.dtype == FLOAT32 and node.inputs[0].dtype in (FLOAT32, *CODE_DTYPES)
    return blend if suits else None


def blend(cpu: CpuLowering, op: Blend, group: Group) -> View:
    """Along one axis, the result keeps the source's memory order.

    Not so if it leaves its block: what is resized last is most often enlarged, so the copy into
    row-major order is better made before.
    """
    value, (x, *taps) = group.last.output, map(cpu.view, group.last.inputs)
    count, points = len(taps) // 2, taps[0].shape[1:]
    order, result_order = list(range(x.rank)), list(range(value.rank))
    assert group.last.block is not None
    if count == 1 and value not in group.last.block.results:
        order = x.order()
        result_order = order_after_gathering(order, op.axis, len(points))
    arranged, first = cpu.dense(x.transpose(order)), order.index(op.axis)
    before, after = arranged.shape[:first], arranged.shape[first + count :]
    outer, inner = dims.product(before), dims.product(after)
    result = cpu.allocate(FLOAT32, value.shape, result_order)
    cpu.call(
        "blend",
        [cpu.reshape(result.transpose(result_order), (outer, dims.product(points), inner))],
        [
            cpu.reshape(arranged, (outer, *arranged.shape[first : first + count], inner)),
            *(cpu.reshape(cpu.dense(view), (view.shape[0], dims.product(points))) for view in taps),
        ],
    )
    return result


def fourier(cpu: CpuLowering, op: Fourier, group: Group) -> View:
    """The kernel reads its source through any strides."""

    def as_signals(view: View) -> View:
        before, (points, *after, parts) = view.shape[: op.axis], view.shape[op.axis :]
        return cpu.reshape(view, (dims.product(before), points, dims.product(after), parts))

    (x,), value = group.last.inputs, group.last.output
    result = cpu.allocate(value.dtype, value.shape)
    cpu.call(
        "fourier",
        [as_signals(result)],
        [as_signals(cpu.view(x))],
        [op.length],
        inverse=op.inverse,
        onesided=op.onesided,
    )
    return result
