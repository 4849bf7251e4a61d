"""Not computing the places of a convolution that are then cut off."""

from __future__ import annotations

import dataclasses

from ferrule import ops
from ferrule.ir import Value, dims
from ferrule.ops.basic.common import with_axis
from ferrule.ops.basic.movement import Slice
from ferrule.ops.nn.convolution import Conv
from ferrule.passes.patterns import capture, constant, node
from ferrule.passes.rewriter import DeclinedError, Rewrites, guard
from ferrule.passes.rewrites.queries import op_of, varies_only_along

reordering = Rewrites()
"""For an earlier sweep, after which equal crops are merged."""

rewrites = Rewrites()


@reordering.add(node(Slice, node(Slice, node(Conv, name="product", shared=True), name="channels")))
def crop_before_choosing_channels(root: Value, channels: Value, product: Value) -> Value:
    """Channels that are cropped alike, as a spectrum's two parts are, can then share the crop."""
    crop, choice = op_of(root, Slice), op_of(channels, Slice)
    guard(choice.axis == 1 < crop.axis, "it is no crop of some channels")
    return ops.apply(choice, ops.apply(crop, product))


_CONV = node(Conv, capture("x"), capture("weights"), name="product", main=True)


@rewrites.add(node(Slice, _CONV | _CONV + constant("bias")))
def crop_into_conv(
    root: Value, product: Value, x: Value, weights: Value, bias: Value | None = None
) -> Value:
    """Places that are cut off either end take away padding, and then pixels."""
    crop, conv = op_of(root, Slice), op_of(product, Conv)
    guard(crop.axis > 1 and crop.step == 1, "it is no crop of the image")
    guard(bias is None or varies_only_along(bias, product, 1), "the bias is not one per channel")
    axis, length = crop.axis - 2, x.shape[crop.axis]
    stride, tail = conv.strides[axis], product.shape[crop.axis] - crop.start - crop.size
    before, after = conv.before[axis] - crop.start * stride, conv.after[axis] - tail * stride
    if not (isinstance(before, int) and isinstance(after, int)):
        raise DeclinedError("how much is cut off varies")
    front, back = max(-before, 0), max(-after, 0)
    guard(dims.less_equal(front + back, length) == 1, "the image may have too few pixels")
    conv = dataclasses.replace(
        conv,
        before=with_axis(conv.before, axis, before + front),
        after=with_axis(conv.after, axis, after + back),
    )
    result = ops.apply(conv, ops.narrow(x, crop.axis, front, length - front - back), weights)
    guard(result.shape == root.shape, "its size is not known to be the same")
    return result if bias is None else result + bias
