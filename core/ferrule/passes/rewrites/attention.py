"""Recovering attention from two matrix products around a softmax.

Masking by `where(mask, scores, -inf)` is left as it is. It hides a NaN or an infinity among the
masked scores, which an added bias would let through.
"""

from __future__ import annotations

import dataclasses

from ferrule import ops
from ferrule.ir import Value
from ferrule.ir.dtypes import rounds_at_each_op
from ferrule.ops.basic.casting import precise
from ferrule.ops.basic.elementwise import Elementwise, Where
from ferrule.ops.linalg.products import MatMul
from ferrule.ops.nn.attention import Attention
from ferrule.ops.nn.normalization import Softmax
from ferrule.passes.patterns import Pattern, capture, matches, node, scalar
from ferrule.passes.rewriter import Rewrites, guard
from ferrule.passes.rewrites.queries import array_of, filled, number_of, op_of, operands_of
from ferrule.passes.rewrites.regrouping import LARGE_OFFSET

rewrites = Rewrites()

_WIDEST_SCALE = 2.0**64
_WIDEST_FACTOR = 2.0**8
"""A factor further from 1 may be what keeps the product of query and key within range."""


def _scaled(operand: Pattern, name: str = "") -> Pattern:
    return node(("multiply", "divide"), operand, scalar("factor"), name=name)


_PRODUCT = node(MatMul, capture("query"), capture("keys"), name="product")
_SCORES = _PRODUCT | _scaled(_PRODUCT, "scaled")
_BIASED = _SCORES + capture("bias")
_WEIGHTS = node(Softmax, _SCORES | _BIASED | _BIASED + capture("mask"), name="weights", main=True)
_CLEARED = node(Where, node("not_equal", _WEIGHTS, _WEIGHTS), filled(0), _WEIGHTS, name="cleared")


@rewrites.add(node(MatMul, _WEIGHTS | _CLEARED, capture("value")))
def recover_attention(
    *,
    query: Value,
    keys: Value,
    value: Value,
    product: Value,
    weights: Value,
    scaled: Value | None = None,
    bias: Value | None = None,
    mask: Value | None = None,
    cleared: Value | None = None,
) -> Value:
    """`softmax(query @ keys * scale + bias + mask) @ value`, where NaN weights may count as 0."""
    guard(op_of(weights, Softmax) == Softmax(weights.rank - 1), "it is no softmax over the keys")
    guard(cleared is None or cleared.shape == weights.shape, "clearing NaN changes the shape")
    # The second product requires that the weights are as long as the values.
    guard(product.shape[-1] in (weights.shape[-1], value.shape[-2]), "the bias stretches the keys")
    keys, scale = _unscaled(keys)
    if scaled is not None:
        scale *= _factor(scaled)
    if bias is not None and mask is not None:
        guard(not _may_cancel(bias, mask), "the two offsets may cancel")
        bias = bias + mask
    key = ops.move_axis(keys, -1, -2)
    return ops.attention(
        query, key, value, bias, scale=_sane(scale), zero_rows="none" if cleared is None else "nan"
    )


@rewrites.add(node(Attention))
def attention_scale(root: Value) -> Value:
    """A factor on the query or the key becomes part of the scale."""
    op, (query, key, *others) = op_of(root, Attention), operands_of(root)
    (plain_query, first), (plain_key, second) = _unscaled(query), _unscaled(key)
    guard(plain_query is not query or plain_key is not key, "neither operand is scaled")
    op = dataclasses.replace(op, scale=_sane(op.scale * first * second))
    return ops.apply(op, plain_query, plain_key, *others)


def _may_cancel(bias: Value, mask: Value) -> bool:
    """Whether two constants have large elements of opposite signs."""
    if not (bias.is_constant and mask.is_constant):
        return False
    a, b = (precise(array_of(value)) for value in (bias, mask))
    return any((x > LARGE_OFFSET).any() and (y < -LARGE_OFFSET).any() for x, y in ((a, b), (b, a)))


_SCALED_OPERAND = _scaled(capture("x"))


def _unscaled(value: Value) -> tuple[Value, float]:
    """`value` as a tensor of the same shape times a number, unless that is rounded coarsely."""
    if rounds_at_each_op(value.dtype):
        return value, 1.0
    for match in matches(_SCALED_OPERAND, value):
        is_moderate = 1 / _WIDEST_FACTOR <= number_of(match.values["factor"]) <= _WIDEST_FACTOR
        if is_moderate and match.values["x"].shape == value.shape:
            return match.values["x"], _factor(value)
    return value, 1.0


def _factor(scaled: Value) -> float:
    """What a multiplication or division by a constant scalar multiplies by."""
    constants = [value for value in operands_of(scaled) if value.is_constant and value.size == 1]
    number = _sane(number_of(constants[-1]))
    return number if op_of(scaled, Elementwise).function == "multiply" else 1 / number


def _sane(scale: float) -> float:
    guard(1 / _WIDEST_SCALE < scale < _WIDEST_SCALE, "the scale is not a moderate positive number")
    return scale
