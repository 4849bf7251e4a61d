"""Folding the constant arithmetic after a convolution or matrix product into it.

Any chain of scales and shifts per channel, such as a batch norm, ends as new weights and one
addition, where `regrouping` allows it. Narrow floats are left alone, so that they stay narrow.
"""

from __future__ import annotations

import numpy as np

from ferrule import ops
from ferrule.ir import FLOAT32, FLOAT64, Array, Op, Value, dims
from ferrule.ops.basic.elementwise import Elementwise
from ferrule.ops.basic.movement import Reshape
from ferrule.ops.linalg.products import MatMul
from ferrule.ops.nn.convolution import Conv
from ferrule.passes.patterns import capture, constant, node
from ferrule.passes.rewriter import Rewrites, guard
from ferrule.passes.rewrites.queries import (
    array_of,
    combine,
    is_from,
    op_of,
    operands_of,
    varies_only_along,
)
from ferrule.passes.rewrites.regrouping import (
    adds_exactly,
    are_trained,
    merged_offsets,
    scales_exactly,
)

rewrites = Rewrites()

_WEIGHTS = constant("weights")
_PRODUCT = node((Conv, MatMul), capture(), _WEIGHTS, name="product", main=True) | node(
    MatMul, _WEIGHTS, capture(), name="product", main=True
)
_BIASED = node(("add", "subtract"), _PRODUCT, constant("bias"), name="biased")


@rewrites.add(node(("multiply", "divide"), _PRODUCT | _BIASED, constant("factor")))
def scale_into_weights(
    root: Value, product: Value, weights: Value, factor: Value, biased: Value | None = None
) -> Value:
    """`(x @ w + b) * f` is `x @ (w * f) + b * f`, and likewise for a convolution or a division."""
    is_conv, on_left = is_from(product, Conv), operands_of(product)[0] is weights
    channel_axis = 1 if is_conv else product.rank - 1 - on_left
    guard(varies_only_along(factor, product, channel_axis), "the factor is not one per channel")
    guard(sum(weights.users.values()) == 1, "the weights are shared, so they would be held twice")
    filters = _filters(product, weights)
    guard(scales_exactly(array_of(factor)) or are_trained(filters), "the sums may be exact")
    function = op_of(root, Elementwise).function
    bias = None if biased is None else combine(function, _addend(biased), array_of(factor))
    later_axes = weights.rank - 1 if is_conv else int(on_left)
    factors = array_of(factor).reshape(-1, *[1] * later_axes)
    scaled = ops.constant(combine(function, array_of(weights), factors), name=weights.name)
    operands = (scaled if operand is weights else operand for operand in operands_of(product))
    result = ops.apply(op_of(product, Op), *operands)
    return result if bias is None else result + ops.constant(bias)


@rewrites.add(node(("add", "subtract"), _BIASED, constant("shift")))
def merge_biases(root: Value, product: Value, weights: Value, biased: Value) -> Value:
    """`x @ w + a + b` is `x @ w + (a + b)`."""
    filters, first, second = _filters(product, weights), _addend(biased), _addend(root)
    total = merged_offsets(first, second, max(filters.max(), -filters.min()))
    guard(adds_exactly(first, second) or are_trained(filters), "the sums may be exact")
    return product + ops.constant(total)


@rewrites.add(node(Conv, capture("x"), _WEIGHTS))
def conv_of_one_term(root: Value, x: Value, weights: Value) -> Value:
    """A depthwise convolution of one tap scales each channel, which its neighbours can take in."""
    conv = op_of(root, Conv)
    guard(weights.size == weights.shape[0] == conv.groups, "an output has several terms")
    is_in_place = set(conv.strides) == {1} and set(conv.before + conv.after) == {0}
    guard(is_in_place, "it moves the pixels")
    return x * ops.reshape(weights, [conv.groups, *[1] * (x.rank - 2)])


def _filters(product: Value, weights: Value) -> Array:
    """The weights, with a row for each sum that they take part in."""
    guard(weights.dtype in (FLOAT32, FLOAT64), "it is not in float32 or float64")
    guard(weights.size != 0, "there are no weights")
    array = array_of(weights)
    if is_from(product, Conv):
        return array.reshape(len(array), -1)
    rows = array if operands_of(product)[0] is weights else np.swapaxes(array, -1, -2)
    return rows.reshape(-1, rows.shape[-1])


def _addend(total: Value) -> Array:
    """The constant that an addition or subtraction adds."""
    array = array_of(next(value for value in operands_of(total) if value.is_constant))
    return array if op_of(total, Elementwise).function == "add" else -array


_FLAT_PRODUCT = node(
    MatMul, node(Reshape, name="rows", shared=True), capture("weights"), name="product", main=True
)


@rewrites.add(node(Reshape, _FLAT_PRODUCT | _FLAT_PRODUCT + capture("bias")))
def unflatten_matmul(
    root: Value, product: Value, rows: Value, weights: Value, bias: Value | None = None
) -> Value:
    """Undo the reshapes that fit a stack of rows to an operator that takes only matrices."""
    guard(product.rank == 2 and root.rank > 0, "it is not a product of two matrices")
    outer = root.shape[:-1]
    guard((dims.product(outer), root.shape[-1]) == product.shape, "the columns are regrouped")
    guard(bias is None or varies_only_along(bias, product, 1), "the bias is not one per column")
    result = ops.matmul(ops.reshape(rows, [*outer, rows.shape[1]]), weights)
    return result if bias is None else result + ops.reshape(bias, bias.shape[-1:])
