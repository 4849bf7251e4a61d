"""The rule for convolution, whose kernels want and leave their channels last."""

from __future__ import annotations

from ferrule import _native, ops
from ferrule.ir import Dim, Shape, Value, dims
from ferrule.ops.convolution import Conv
from ferrule.targets.arrangement import Arrangement
from ferrule.targets.cpu.context import CpuLowering
from ferrule.targets.cpu.epilogue import CpuEpilogue
from ferrule.targets.cpu.weights import are_whole
from ferrule.targets.fusion import Group
from ferrule.targets.rules.movement import padded
from ferrule.targets.rules.windows import channels_last, is_depthwise
from ferrule.targets.views import View

_FEW_CHANNELS = 8


def conv(cpu: CpuLowering, op: Conv, group: Group) -> View:
    """A matrix product, unless each channel has one filter of its own or the filters are few."""
    assert group.leader is not None
    x, weights = group.leader.inputs
    order, (filters, depth), window = channels_last(x.rank), weights.shape[:2], weights.shape[2:]
    image, taps = cpu.view(x).transpose(order), dims.product(window)
    strides, before, direct = op.strides, op.before, not cpu.reorders
    paired = None
    if is_depthwise(op, weights.shape):
        kernel, matrix = "depthwise", cpu.arranged(weights, Arrangement((filters, taps), (1, 0)))
    elif _is_narrow(cpu, op.groups, filters // op.groups, depth):
        arrangement = Arrangement((op.groups, filters // op.groups, depth, taps), (3, 1, 0, 2))
        kernel, matrix = "narrow_conv", cpu.arranged(weights, arrangement)
    else:
        arrangement = Arrangement((op.groups, filters // op.groups, depth, taps), (0, 3, 2, 1))
        direct = direct or _counts(weights)  # before packing, which reading them would have to undo
        # Filters over one channel are likely a transform, whose faint results a logarithm shows.
        if depth != 1 and not _may_use_winograd(op, window):
            batch, _, *places = group.leader.output.shape
            paired = cpu.paired(weights, arrangement, dims.product((batch, *places)))
        kernel, matrix = "conv", paired or cpu.packed(weights, arrangement)
        if (
            op.groups == op.dilations[-1] == 1
            and window[-1] != 1
            and dims.less(depth, _FEW_CHANNELS) == 1
        ):
            image = _with_taps_as_channels(cpu, op, image, window[-1], group.last.output.shape[-1])
            window, strides, before = (*window[:-1], 1), (*strides[:-1], 1), (*before[:-1], 0)
    epilogue = CpuEpilogue(cpu, group, order, spaces_rows=kernel != "narrow_conv")
    operands = [cpu.dense_rows(image), matrix, *epilogue.operands]
    cpu.call(
        kernel,
        [epilogue.result],
        operands,
        [*window, *before],
        strides=strides,
        dilations=op.dilations,
        direct=direct,
        paired=paired is not None,
        tiles=cpu.has_tiles,
        **epilogue.attributes,
    )
    return epilogue.result.untranspose(order)


def _is_narrow(cpu: CpuLowering, groups: int, filters: Dim, depth: Dim) -> bool:
    """Whether a group's filters would leave most of a vector unused, and its channels would not."""
    fills = depth == filters if groups > 1 else dims.less(depth, _FEW_CHANNELS) == 0
    return (
        fills and isinstance(filters, int) and _native.is_narrow_conv(filters, groups > 1, cpu.isa)
    )


def _counts(weights: Value) -> bool:
    return (array := weights.constant) is not None and are_whole(array)


def _may_use_winograd(op: Conv, window: Shape) -> bool:
    """That saves more than pairing does, and reads the weights in their usual layout."""
    return {stride for stride, width in zip(op.strides, window, strict=True) if width != 1} == {1}


def _with_taps_as_channels(
    cpu: CpuLowering, op: Conv, image: View, width: Dim, places: Dim
) -> View:
    """An image in which each pixel's channels run on through the taps along the last axis.

    A first layer's three channels make too short a sum for each tap. Once the padding is written
    out, a window's taps are neighbours in memory, so overlapping strides make one long sum of them.
    """
    untouched = (0,) * (image.rank - 2)
    if (op.before[-1], op.after[-1]) != (0, 0):
        zero = cpu.view(ops.constant(0, image.dtype))
        image = padded(
            cpu,
            image,
            (*untouched, op.before[-1], 0),
            (*untouched, op.after[-1], 0),
            zero,
            range(image.rank),
        )
    image, channels = cpu.dense(image), image.shape[-1]
    return image.restride(
        (*image.shape[:-2], places, width * channels),
        (*image.strides[:-2], op.strides[-1] * channels, 1),
    )
