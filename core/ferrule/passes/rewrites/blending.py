"""Doing less work around a resize."""

from __future__ import annotations

from ferrule import ops
from ferrule.ir import FLOAT32, Value, dims
from ferrule.ir.dtypes import is_narrow
from ferrule.ops.basic.casting import Cast
from ferrule.ops.basic.movement import Transpose
from ferrule.ops.nn.convolution import Conv
from ferrule.ops.quantization.integer import CODE_DTYPES
from ferrule.ops.vision.blending import Blend
from ferrule.passes.patterns import capture, constant, node
from ferrule.passes.rewriter import Rewrites, guard
from ferrule.passes.rewrites.queries import op_of, operands_of, order_with_channels_first

rewrites = Rewrites()


@rewrites.add(node(Blend, node(Cast, capture("x"), shared=True), capture(), capture()))
def blend_bytes(root: Value, x: Value) -> Value:
    """`Blend` converts the integers that it reads."""
    guard(x.dtype in CODE_DTYPES and root.dtype == FLOAT32, "it is no cast from bytes to float32")
    return ops.apply(op_of(root, Blend), x, *operands_of(root)[1:])


_BLENDED = node(Blend, capture("x"), capture("indices"), capture("shares"), name="blended")


@rewrites.add(node(Transpose, _BLENDED))
def transpose_of_blend(
    root: Value, blended: Value, x: Value, indices: Value, shares: Value
) -> Value:
    """Resize after the channels are moved first, where a convolution can meet it."""
    order = order_with_channels_first(root)
    guard(indices.rank == 2, "its points are not one axis")
    axis = order.index(op_of(blended, Blend).axis)
    return ops.apply(Blend(axis), ops.transpose(x, order), indices, shares)


@rewrites.add(node(Conv, _BLENDED, constant("weights")))
def convolve_before_enlarging(
    root: Value, blended: Value, x: Value, indices: Value, shares: Value, weights: Value
) -> Value:
    """A pointwise convolution and a resize are linear along different axes, and so commute."""
    conv, blend = op_of(root, Conv), op_of(blended, Blend)
    is_pointwise = set(weights.shape[2:]) == set(conv.strides) == {1}
    guard(is_pointwise and set(conv.before + conv.after) == {0}, "it is not pointwise")
    guard(blend.axis > 1 and indices.rank == 2, "it does not resize the image")
    guard(x.dtype == root.dtype and not is_narrow(x.dtype), "its types differ, or round too much")
    guard(dims.less_equal(x.shape[blend.axis], indices.shape[1]) == 1, "it may shrink the image")
    guard(dims.less_equal(root.shape[1], x.shape[1]) == 1, "there would be more to resize")
    return ops.apply(blend, ops.apply(conv, x, weights), indices, shares)
