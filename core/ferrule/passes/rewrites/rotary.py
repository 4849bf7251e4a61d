"""Recovering rotary embedding from slices, products and a concatenation."""

from __future__ import annotations

from ferrule import ops
from ferrule.ir import Kind, Value, kind
from ferrule.ir.dtypes import rounds_at_each_op
from ferrule.ops.basic.movement import Concat, Reshape, Slice
from ferrule.ops.nn.rotary import Rotary
from ferrule.passes.patterns import Pattern, capture, node
from ferrule.passes.rewriter import Rewrites, guard
from ferrule.passes.rewrites.queries import is_from, op_of, operands_of

rewrites = Rewrites()

_X, _COS, _SIN = capture("x"), capture("cos"), capture("sin")
_A, _B = (node(Slice, _X, name=name, shared=True) for name in "ab")


def _joined(first: Pattern, second: Pattern) -> Pattern:
    """One after the other, or in turn: stacked along a new axis, which is then merged."""
    stacked = node(Concat, node(Reshape, first), node(Reshape, second))
    return node(Concat, first, second, name="joined") | node(Reshape, stacked, name="joined")


@rewrites.add(
    (_X * _COS + _joined(node("negative", _B), _A) * _SIN)
    | _joined(_A * _COS - _B * _SIN, _B * _COS + _A * _SIN)
)
def recover_rotary(
    *, root: Value, x: Value, a: Value, b: Value, cos: Value, sin: Value, joined: Value
) -> Value:
    """`x * cos + join(-b, a) * sin`, or `join(a * cos - b * sin, b * cos + a * sin)`."""
    guard(kind(x.dtype) is Kind.FLOAT and not rounds_at_each_op(x.dtype), "it is not in floats")
    pairs, last = a.shape[-1], x.rank - 1
    op = Rotary(pairs, interleaved=is_from(joined, Reshape), doubled=joined is not root)
    starts, step = op.places()
    members = [Slice(last, start, pairs, step) for start in starts]
    guard([op_of(a, Slice), op_of(b, Slice)] == members, "the slices do not make pairs")
    guard(root.shape[-1] == joined.shape[-1] == 2 * pairs, "the pairs are joined in another way")
    if op.interleaved:
        (stacked,) = operands_of(joined)
        rows, parts = (*joined.shape[:-1], pairs), operands_of(stacked)
        shapes = {(operands_of(part)[0].shape, part.shape) for part in parts}
        is_in_turn = shapes == {(rows, (*rows, 1))} and stacked.shape == (*rows, 2)
        guard(is_in_turn, "the pairs are stacked in another way")
    else:
        guard(op_of(joined, Concat).axis == joined.rank - 1, "the halves are joined in another way")
    columns = (2 * pairs if op.doubled else pairs,)
    guard(cos.shape[-1:] == sin.shape[-1:] == columns, "a table is stretched")
    turned = ops.broadcast_to(ops.narrow(x, last, 0, 2 * pairs), root.shape)
    return ops.apply(op, turned, cos, sin)


@rewrites.add(node(Concat, node(Rotary, _A, _COS, _SIN, name="turned"), _B))
def partial_rotary(
    *, root: Value, x: Value, a: Value, b: Value, cos: Value, sin: Value, turned: Value
) -> Value:
    """Rotary embedding passes on the rest of each row by itself."""
    last, width = x.rank - 1, a.shape[-1]
    parts = [Slice(last, 0, width), Slice(last, width, x.shape[last] - width)]
    is_split = [op_of(a, Slice), op_of(b, Slice)] == parts
    guard(is_split and op_of(root, Concat).axis == last, "the parts do not make up the rows")
    return ops.apply(op_of(turned, Rotary), x, cos, sin)
