"""Rules for products, convolution and pooling of 8-bit integers."""

from __future__ import annotations

import numpy as np

from ferrule import ops
from ferrule.ir import INT32, Array, Value
from ferrule.ops.nn.pooling import Pool
from ferrule.ops.quantization.integer import IntegerConv, IntegerMatMul
from ferrule.targets.cpu.context import CpuLowering
from ferrule.targets.cpu.convolution import as_filters, in_long_lines
from ferrule.targets.cpu.epilogue import CpuEpilogue
from ferrule.targets.cpu.products import as_matrices
from ferrule.targets.fusion import Group
from ferrule.targets.rules.attention import batched
from ferrule.targets.rules.windows import is_depthwise
from ferrule.targets.views import View, channels_last

_MAX_LANES = 16
_WIDEST = 128


def matmul(cpu: CpuLowering, _: IntegerMatMul, group: Group) -> View:
    """The zero points lose the axis that they are the same along."""
    assert group.leader is not None
    (left, right, left_zero, right_zero), shape = group.leader.inputs, group.leader.output.shape
    layout, known = as_matrices(right, shape), _known_of(right, right_zero)
    matrix, last = cpu.right_matrix(group.leader, layout), len(shape) - 1
    batch_axes = range(len(layout.shape) - 3)
    operands = [
        batched(cpu.dense_rows(cpu.view(left)), shape[:-2]),
        cpu.view(left_zero).broadcast_to((*shape[:-1], 1)).transpose(range(last)),
        cpu.view(right_zero).broadcast_to(shape).transpose([*batch_axes, last]),
        *matrix.operands,
    ]
    epilogue = CpuEpilogue(cpu, group, range(len(shape)))
    return epilogue.call("integer_matmul", operands, (), **known, **matrix.attributes)


def conv(cpu: CpuLowering, op: IntegerConv, group: Group) -> View:
    """Depthwise where each channel has one constant filter; otherwise a matrix product."""
    assert group.leader is not None
    x, weights, x_zero, weights_zero = group.leader.inputs
    plain, order, window = in_long_lines(op.plain, x, weights)
    attributes: dict[str, object] = {"strides": plain.strides, "dilations": plain.dilations}
    if is_depthwise(plain, weights.shape) and weights.is_constant and weights_zero.is_constant:
        centered = _by_taps(np.asarray(weights.constant), np.asarray(weights_zero.constant))
        kernel, operands = "integer_depthwise", [cpu.view(ops.constant(centered)), cpu.view(x_zero)]
    else:
        matrix = cpu.right_matrix(group.leader, as_filters(weights, op.groups))
        attributes |= _known_of(weights, weights_zero) | matrix.attributes
        if weights.is_constant:
            attributes["window"] = window
        zeros = cpu.view(weights_zero).broadcast_to(weights.shape[:1])
        kernel, operands = "integer_conv", [cpu.view(x_zero), zeros, *matrix.operands]
    image = cpu.dense_rows(cpu.view(x).transpose(order))
    return CpuEpilogue(cpu, group, order).call(
        kernel, [image, *operands], [*window, *plain.before], **attributes
    )


def _known_of(weights: Value, zero: Value) -> dict[str, object]:
    return {"max_weight": _reach(weights), "symmetric": _reach(zero) == 0}


def _reach(value: Value) -> int:
    """How far the elements can be from the middle of their type."""
    if (array := value.constant) is None:
        return _WIDEST
    middle = _WIDEST if value.dtype == np.uint8 else 0
    return max(middle - int(array.min(initial=middle)), int(array.max(initial=middle)) - middle)


def _by_taps(weights: Array, zeros: Array) -> Array:
    """`[taps, channels]` less their zero points, and room to read a last vector whole."""
    centered = weights.reshape(len(weights), -1).T.astype(INT32) - zeros
    return np.pad(centered.ravel(), (0, _MAX_LANES))


def pool(cpu: CpuLowering, op: Pool, group: Group) -> View:
    """The greatest of each window."""
    (x,), value = group.last.inputs, group.last.output
    order = channels_last(x.rank)
    image = cpu.dense_rows(cpu.view(x).transpose(order))
    result = cpu.allocate(value.dtype, value.shape, order)
    cpu.call(
        "integer_pool",
        [result.transpose(order)],
        [image],
        [*op.kernel, *op.before],
        strides=op.strides,
        dilations=op.dilations,
    )
    return result
