"""Rules for convolution and pooling of codes, whose kernels want and leave their channels last."""

from __future__ import annotations

import numpy as np

from ferrule import ops
from ferrule.ir import INT32, Array, dims
from ferrule.ops.integer import IntegerConv
from ferrule.ops.pooling import Pool
from ferrule.targets.arrangement import Arrangement
from ferrule.targets.cpu.context import CpuLowering
from ferrule.targets.cpu.integer.chains import Chain
from ferrule.targets.cpu.integer.panels import right_side
from ferrule.targets.fusion import Group
from ferrule.targets.rules.windows import channels_last, is_depthwise
from ferrule.targets.views import View

_MOST_LANES = 16


def conv(cpu: CpuLowering, op: IntegerConv, group: Group) -> View:
    """Depthwise where each channel has one constant filter; otherwise a matrix product."""
    assert group.leader is not None
    x, weights, x_zero, weights_zero = group.leader.inputs
    order, (filters, depth), window = channels_last(x.rank), weights.shape[:2], weights.shape[2:]
    attributes: dict[str, object] = {}
    if is_depthwise(op.plain, weights.shape) and weights.is_constant and weights_zero.is_constant:
        centered = _by_taps(np.asarray(weights.constant), np.asarray(weights_zero.constant))
        kernel, operands = "integer_depthwise", [cpu.view(ops.constant(centered)), cpu.view(x_zero)]
    else:
        shape = (op.groups, filters // op.groups, depth, dims.product(window))
        panels, attributes = right_side(
            cpu, weights, weights_zero, Arrangement(shape, (0, 3, 2, 1))
        )
        zeros = cpu.view(weights_zero).broadcast_to((filters,))
        kernel, operands = "integer_conv", [panels, cpu.view(x_zero), zeros]
    return Chain(group).call(
        cpu,
        kernel,
        order,
        [cpu.dense_rows(cpu.view(x).transpose(order)), *operands],
        [*window, *op.before],
        strides=op.strides,
        dilations=op.dilations,
        **attributes,
    )


def _by_taps(weights: Array, zeros: Array) -> Array:
    """`[taps, channels]` less their zero points, and room to read a last vector whole."""
    centered = weights.reshape(len(weights), -1).T.astype(INT32) - zeros
    return np.pad(centered.ravel(), (0, _MOST_LANES))


def pool(cpu: CpuLowering, op: Pool, group: Group) -> View:
    """The greatest code of each window."""
    (x,), value = group.last.inputs, group.last.output
    order = channels_last(x.rank)
    image = cpu.dense_rows(cpu.view(x).transpose(order))
    result = cpu.allocate(value.dtype, value.shape, order)
    cpu.call(
        "pool_codes",
        [result.transpose(order)],
        [image],
        [*op.kernel, *op.before],
        strides=op.strides,
        dilations=op.dilations,
    )
    return result
