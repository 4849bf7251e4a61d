"""Recovering attention from two matrix products around a softmax, and simplifying its operands."""

from __future__ import annotations

import dataclasses
import functools
import math
import operator
from typing import NamedTuple

from ferrule import ops
from ferrule.ir import Kind, Op, Value, dims, kind
from ferrule.ops.basic.casting import Cast, recast
from ferrule.ops.basic.common import with_axis
from ferrule.ops.basic.elementwise import Elementwise, Where
from ferrule.ops.basic.movement import Broadcast, Reshape, Slice, Transpose
from ferrule.ops.linalg.products import MatMul
from ferrule.ops.nn.attention import Attention
from ferrule.ops.nn.normalization import Softmax
from ferrule.ops.tensor.reduction import Reduce
from ferrule.passes.patterns import Pattern, capture, node
from ferrule.passes.rewriter import DeclinedError, Rewrites, guard
from ferrule.passes.rewrites.masks import MaskReader
from ferrule.passes.rewrites.queries import fill_of, filled, is_from, op_of, operands_of
from ferrule.passes.rewrites.scores import is_held_in_float32, sane, scores_of, unscaled

rewrites = Rewrites()

_HIDING_FILL = -1000
"""A higher one leaves keys a weight, so that none could be skipped."""

_MAX_STEPS = 4  # between repeated heads and attention


def _perhaps(op: type[Op], operand: Pattern, name: str) -> Pattern:
    return node(op, operand, name=name) | operand


_X = capture("x")
_WEIGHTS = node(Softmax, _X, name="weights", main=True)
_CLEARED = node(Where, node("not_equal", _WEIGHTS, _WEIGHTS), filled(0), _WEIGHTS, name="cleared")
_KEPT = _perhaps(Slice, _WEIGHTS | _CLEARED, "kept")
_REGROUPED = _perhaps(Reshape, _perhaps(Cast, _KEPT, "rounded"), "regrouped")


@rewrites.add(node(Softmax, _X - node(Reduce, _X, name="greatest")))
def shifted_softmax(root: Value, x: Value, greatest: Value) -> Value:
    """A softmax subtracts the maximum by itself."""
    op = op_of(root, Softmax)
    guard(op_of(greatest, Reduce) == Reduce("max", (op.axis,)), "the shift is something else")
    return ops.apply(op, x)


@rewrites.add(node(MatMul, _REGROUPED, capture("value")))
def recover_attention(
    *,
    root: Value,
    x: Value,
    weights: Value,
    value: Value,
    cleared: Value | None = None,
    kept: Value | None = None,
    rounded: Value | None = None,
    regrouped: Value | None = None,
) -> Value:
    """`softmax(scores) @ value`. Weights that the model casts to 16 bits stay in float32."""
    guard(op_of(weights, Softmax) == Softmax(weights.rank - 1), "it is no softmax over the keys")
    guard(cleared is None or cleared.shape == weights.shape, "clearing NaN changes the shape")
    assert weights.producer is not None
    scores = scores_of(x, weights.producer)
    guard(
        ("sink" in scores.optional) == (kept is not None), "a weight is dropped, or a sink's kept"
    )
    if kept is not None:
        last = weights.rank - 1
        guard(op_of(kept, Slice) == Slice(last, 0, weights.shape[last] - 1), "other weights drop")
    shape = (weights if kept is None else kept).shape
    # The second product requires that the weights are as long as the values.
    guard(scores.key.shape[-2] in (shape[-1], value.shape[-2]), "the bias stretches the keys")
    if regrouped is not None:
        is_whole = regrouped.shape[-2:] == shape[-2:] and regrouped.shape[:-1] == root.shape[:-1]
        guard(is_whole, "the weights are cut up or repeated")
        each = ops.broadcast_to(value, [*root.shape[:-2], *value.shape[-2:]])
        value = ops.reshape(each, [*shape[:-2], *value.shape[-2:]])

    # A bias may stretch the queries, or merely have a length that is not provably theirs.
    query = ops.broadcast_to(
        scores.query, with_axis(scores.query.shape, scores.query.rank - 2, shape[-2])
    )
    operands, optional = [query, scores.key, value], scores.optional
    floats = [item for item in (*operands, *optional.values()) if kind(item.dtype) is Kind.FLOAT]
    if rounded is not None or any(item.dtype != root.dtype for item in floats):
        guard(all(map(is_held_in_float32, [*floats, weights, root])), "a cast rounds")
        operands = list(map(ops.widen, operands))
        optional = {name: ops.widen(item) for name, item in optional.items()}
    op = dataclasses.replace(scores.op, zero_rows="none" if cleared is None else "nan")
    result = recast(op.applied(operands[0], operands[1], operands[2], optional), root.dtype)
    return result if regrouped is None else ops.reshape(result, root.shape)


@rewrites.add(node(Attention))
def attention_scale(root: Value) -> Value:
    """A factor on the query or the key becomes part of the scale."""
    op, (query, key, *others) = op_of(root, Attention), operands_of(root)
    (plain_query, first), (plain_key, second) = unscaled(query), unscaled(key)
    guard(plain_query is not query or plain_key is not key, "neither operand is scaled")
    op = dataclasses.replace(op, scale=sane(op.scale * first * second))
    return ops.apply(op, plain_query, plain_key, *others)


@rewrites.add(node(Attention))
def attention_without_bias(root: Value) -> Value:
    """Exporters spell a missing mask as a bias of zeros, whose sign no softmax shows."""
    op, (query, key, value, *others) = op_of(root, Attention), operands_of(root)
    optional = op.named(others)
    guard("bias" in optional and fill_of(optional.pop("bias")) == 0, "it has no bias of zeros")
    return ops.broadcast_to(op.applied(query, key, value, optional), root.shape)


@rewrites.add(node(Attention))
def attention_ranges(root: Value) -> Value:
    """A mask that compares positions becomes each query's first key and its end."""
    op, (query, key, value, *others) = op_of(root, Attention), operands_of(root)
    optional, reader = op.named(others), MaskReader()
    guard(not (op.has_start or op.has_end), "it has ranges")
    if op.has_mask:
        mask, truth = optional.pop("mask"), True
    elif "bias" in optional and (hidden := _hidden_by(optional.pop("bias"), reader)):
        mask, truth = hidden.mask, hidden.truth
        op = dataclasses.replace(op, hiding="add", fill=hidden.fill)
        optional |= {} if hidden.bias is None else {"bias": hidden.bias}
    else:
        raise DeclinedError("it has no mask")
    sight = reader.sight(mask, truth)
    guard(sight.is_bounded, "the mask does not compare positions")
    sight = sight.stretched(mask.shape[-1], key.shape[-2])
    for name, parts, combine in (
        ("mask", sight.masks, operator.and_),
        ("start", sight.starts, ops.maximum),
        ("end", sight.ends, ops.minimum),
    ):
        optional |= {name: functools.reduce(combine, parts)} if parts else {}
    return ops.broadcast_to(op.applied(query, key, value, optional), root.shape)


class _Hidden(NamedTuple):
    """A bias as `bias`, or 0, where `mask` is `truth`, and `fill` elsewhere."""

    mask: Value
    truth: bool
    fill: float
    bias: Value | None = None


def _hidden_by(bias: Value, reader: MaskReader) -> _Hidden | None:
    operands = operands_of(bias)
    if choice := reader.choice(bias):
        low, high = sorted(map(float, (choice.if_true, choice.if_false)))
        hides = high == 0 and low <= _HIDING_FILL
        return _Hidden(choice.condition, bool(choice.if_true == 0), low) if hides else None
    if is_from(bias, Where):
        condition, if_true, if_false = operands
        for truth, rest, other in ((True, if_true, if_false), (False, if_false, if_true)):
            if (fill := fill_of(other)) is not None and fill <= _HIDING_FILL:
                return _Hidden(condition, truth, fill, rest)
    elif bias.producer and bias.producer.op == Elementwise("add"):
        # Of two masks, one whose fill absorbs the other's. The padding's has only one row.
        first, rest = sorted(operands, key=lambda x: (1, 1, *x.shape)[-2] == 1)
        hidden, padding = _hidden_by(first, reader), reader.choice(rest)
        is_absorbed = padding and padding.if_true < math.inf and padding.if_false < math.inf
        if hidden and is_absorbed and hidden.fill == -math.inf and hidden.bias is None:
            return hidden._replace(bias=rest)
    return None


@rewrites.add(node(Attention))
def attention_groups(root: Value) -> Value:
    """Keys and values that are repeated for a group of heads are shared by it instead."""
    op, (query, key, value, *others) = op_of(root, Attention), operands_of(root)
    guard(min(query.rank, key.rank, value.rank) >= 3, "it has no heads")
    guard(query.shape[-3] == key.shape[-3] == value.shape[-3], "the heads broadcast")
    key, value = (_unrepeated(x, x.rank - 3, _MAX_STEPS) for x in (key, value))
    guard(key.shape[-3] == value.shape[-3], "keys and values are repeated differently")
    guard(dims.less(0, key.shape[-3]) == 1, "there may be no heads")
    return op.applied_in_groups(query, key, value, op.named(others))


def _unrepeated(x: Value, axis: int, steps: int) -> Value:
    """What `x` is made from by repeating each element along an axis."""
    guard(steps and x.producer, "the heads are not repeated")
    op, source = op_of(x, Op), next(iter(operands_of(x)), x)
    if isinstance(op, (Cast, Transpose)):
        inner = op.permutation[axis] if isinstance(op, Transpose) else axis
        return ops.apply(op, _unrepeated(source, inner, steps - 1))
    guard(isinstance(op, Reshape) and is_from(source, Broadcast), "the heads are not repeated")
    (heads,), wide = operands_of(source), source.shape
    merged = (*wide[:axis], dims.product(wide[axis : axis + 2]), *wide[axis + 2 :])
    guard(source.rank == x.rank + 1 and merged == x.shape, "other axes are merged")
    guard((*[1] * source.rank, *heads.shape)[axis - x.rank] == 1, "they are tiled, not repeated")
    once = ops.broadcast_to(heads, with_axis(wide, axis + 1, 1))
    return ops.reshape(once, with_axis(wide, axis + 1))
