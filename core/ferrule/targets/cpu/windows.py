"""Rules for convolution and pooling, whose kernels want and leave their channels last."""

from __future__ import annotations

from ferrule import ops
from ferrule.ir import Dim, Shape, dims
from ferrule.ops.convolution import Conv, OverlapAdd
from ferrule.ops.pooling import Pool
from ferrule.targets.cpu.context import CpuLowering
from ferrule.targets.cpu.elementwise import Epilogue
from ferrule.targets.cpu.movement import padded
from ferrule.targets.cpu.weights import Arrangement
from ferrule.targets.fusion import Group
from ferrule.targets.views import View

_FEW_CHANNELS = 8


def _channels_last(rank: int) -> list[int]:
    return [0, *range(2, rank), 1]


def conv(cpu: CpuLowering, op: Conv, group: Group) -> View:
    """Depthwise where each channel has one filter of its own; otherwise a matrix product."""
    assert group.leader is not None
    x, weights = group.leader.inputs
    order, (filters, depth), window = _channels_last(x.rank), weights.shape[:2], weights.shape[2:]
    image, taps = cpu.view(x).transpose(order), dims.product(window)
    strides, before = op.strides, op.before
    if op.groups > 1 and (filters, depth) == (op.groups, 1):
        kernel, matrix = "depthwise", cpu.arranged(weights, Arrangement((filters, taps), (1, 0)))
    else:
        arrangement = Arrangement((op.groups, filters // op.groups, depth, taps), (0, 3, 2, 1))
        kernel, matrix = "conv", cpu.packed(weights, arrangement)
        if (
            op.groups == op.dilations[-1] == 1
            and window[-1] != 1
            and dims.less(depth, _FEW_CHANNELS) == 1
        ):
            image = _with_taps_as_channels(cpu, op, image, window[-1], group.last.output.shape[-1])
            window, strides, before = (*window[:-1], 1), (*strides[:-1], 1), (*before[:-1], 0)
    epilogue = Epilogue(cpu, group, order)
    operands = [cpu.dense_rows(image), matrix, *epilogue.operands]
    cpu.call(
        kernel,
        [epilogue.result],
        operands,
        [*window, *before],
        strides=strides,
        dilations=op.dilations,
        **epilogue.attributes,
    )
    return epilogue.result.untranspose(order)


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


def _channels_last_call(
    cpu: CpuLowering,
    op: Pool | OverlapAdd,
    group: Group,
    source: View,
    parameters: Shape,
    **attributes: object,
) -> View:
    value = group.last.output
    order = _channels_last(value.rank)
    result = cpu.allocate(value.dtype, value.shape, order)
    cpu.call(
        op.name,
        [result.transpose(order)],
        [cpu.dense_rows(source)],
        parameters,
        strides=op.strides,
        dilations=op.dilations,
        **attributes,
    )
    return result


def pool(cpu: CpuLowering, op: Pool, group: Group) -> View:
    """Padding is never written out."""
    x = cpu.view(group.last.inputs[0])
    return _channels_last_call(
        cpu,
        op,
        group,
        x.transpose(_channels_last(x.rank)),
        (*op.kernel, *op.before),
        reduction=op.reduction,
    )


def overlap_add(cpu: CpuLowering, op: OverlapAdd, group: Group) -> View:
    """The order that the kernel takes is the one in which a transposed convolution's product is."""
    x, rank = cpu.view(group.last.inputs[0]), len(op.strides)
    source = x.transpose([0, *range(2 + rank, x.rank), *range(2, 2 + rank), 1])
    return _channels_last_call(cpu, op, group, source, op.before)
