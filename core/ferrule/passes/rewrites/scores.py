"""Reading attention's operands off the nodes between a matrix product and a softmax."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Callable

from ferrule import ops
from ferrule.frozen import frozen
from ferrule.ir import FLOAT32, Node, Op, Value
from ferrule.ir.dtypes import is_half, rounds_at_each_op
from ferrule.ops.basic.casting import Cast, precise
from ferrule.ops.basic.elementwise import Elementwise, Where
from ferrule.ops.basic.movement import Concat, Reshape, Transpose
from ferrule.ops.linalg.products import MatMul
from ferrule.ops.nn.attention import Attention
from ferrule.passes.patterns import capture, head_of, matches, node, scalar
from ferrule.passes.rewriter import DeclinedError, guard
from ferrule.passes.rewrites.queries import array_of, fill_of, number_of, op_of, operands_of
from ferrule.passes.rewrites.regrouping import LARGE_OFFSET

_MAX_STEPS = 12
_WIDEST_SCALE = 2.0**64
_WIDEST_FACTOR = 2.0**8
"""A factor further from 1 may be what keeps the product of query and key within range."""

_SCORES_AT: dict[object, tuple[int, ...]] = {
    **dict.fromkeys([Cast, Reshape, Transpose, Concat, "divide", "tanh"], (0,)),
    **dict.fromkeys(["add", "multiply"], (0, 1)),
    Where: (1, 2),
}
"""For each op that may be on the way, which of its operands the scores may be."""

_SCALED = node(("multiply", "divide"), capture("x"), scalar("factor"))


@frozen
class Scores:
    """An attention without its values."""

    op: Attention
    query: Value
    key: Value
    optional: dict[str, Value]

    def given(self, **optional: Value) -> Scores:
        """With more operands."""
        return dataclasses.replace(self, optional=self.optional | optional)


def scores_of(value: Value, reader: Node) -> Scores:
    """What gives the scores that a softmax reads. It declines unless an attention can."""
    path = _path_to(value, reader, _MAX_STEPS)
    if path is None:
        raise DeclinedError("the scores are not those of a product that nothing else reads")
    query, keys = operands_of(path[0])
    keys, factor = unscaled(keys)
    scores = Scores(Attention(factor), query, ops.move_axis(keys, -1, -2), {})
    for before, after in itertools.pairwise(path):
        guard("sink" not in scores.optional or isinstance(op_of(after, Op), Cast), "a sink changes")
        scores = _step(scores, before, after)
    return scores


def unscaled(value: Value) -> tuple[Value, float]:
    """`value` as a tensor of the same shape times a number, unless that is rounded coarsely."""
    if rounds_at_each_op(value.dtype):
        return value, 1.0
    if value.producer and isinstance(op := value.producer.op, Transpose):
        plain, number = unscaled(source := value.producer.inputs[0])
        return value if plain is source else ops.apply(op, plain), number
    for match in matches(_SCALED, value):
        x, factor = match.values["x"], match.values["factor"]
        if 1 / _WIDEST_FACTOR <= number_of(factor) <= _WIDEST_FACTOR and x.shape == value.shape:
            return x, _factor(value, factor)
    return value, 1.0


def sane(scale: float) -> float:
    """The scale, if attention should take it."""
    guard(1 / _WIDEST_SCALE < scale < _WIDEST_SCALE, "the scale is not a moderate positive number")
    return scale


def _path_to(value: Value, reader: Node, steps: int) -> list[Value] | None:
    """The values from a matrix product on, each of which only the next reads."""
    producer = value.producer
    if producer is None or producer.block is not reader.block or value.users != {reader: 1}:
        return None
    if isinstance(producer.op, MatMul):
        return [value]
    for index in _SCORES_AT.get(head_of(producer.op), ()) if steps else ():
        if path := _path_to(producer.inputs[index], producer, steps - 1):
            return [*path, value]
    return None


def _step(scores: Scores, before: Value, after: Value) -> Scores:
    op = op_of(after, Op)
    others = [operand for operand in operands_of(after) if operand is not before]
    match op:
        case Cast():
            is_exact = op.implicit or op.dtype == FLOAT32
            guard(is_exact and all(map(is_held_in_float32, (before, after))), "a cast rounds")
            return scores
        case Reshape() | Transpose():
            return _moved(scores, op, before, after)
        case Concat():
            is_last = op.axis == after.rank - 1 and [x.shape[-1] for x in others] == [1]
            guard(is_last, "it joins more than a sink")
            return scores.given(sink=others[0])
        case Where():
            return _masked(scores, before, after)
        case Elementwise("add"):
            return _biased(scores, others[0])
    guard(not scores.optional, "a bias or a mask is scaled")
    old = scores.op
    if op == Elementwise("tanh"):
        guard(not old.softcap, "the scores are capped twice")
        return dataclasses.replace(scores, op=dataclasses.replace(old, softcap=1.0))
    guard(others[0].is_constant and others[0].size == 1, "the factor is not one number")
    factor = _factor(after, others[0])
    softcap = old.softcap and sane(old.softcap * factor)
    return dataclasses.replace(scores, op=Attention(sane(old.scale * factor), softcap=softcap))


def is_held_in_float32(value: Value) -> bool:
    """Whether it is of that type, or of one that is only a way to store it."""
    return value.dtype == FLOAT32 or is_half(value.dtype)


def _moved(scores: Scores, op: Reshape | Transpose, before: Value, after: Value) -> Scores:
    """The matrices are rearranged, or transposed, which makes the keys the queries."""
    batch, swaps = before.shape[:-2], False
    move: Callable[[Value], Value]
    if isinstance(op, Reshape):
        guard(after.shape[-2:] == before.shape[-2:], "a reshape cuts across the matrices")

        def move(x: Value) -> Value:
            return ops.reshape(x, [*after.shape[:-2], *x.shape[-2:]])
    else:
        *leading, rows, columns = op.permutation
        guard(min(rows, columns) == len(batch), "a transposition cuts across the matrices")
        swaps = rows > columns
        guard(not (swaps and scores.optional), "a bias or a mask is transposed")

        def move(x: Value) -> Value:
            return ops.transpose(x, [*leading, -2, -1])

    def moved(x: Value) -> Value:
        return move(ops.broadcast_to(x, (*batch, *(1, 1, *x.shape)[-2:])))

    query, key = (scores.key, scores.query) if swaps else (scores.query, scores.key)
    optional = {name: moved(x) for name, x in scores.optional.items()}
    return Scores(scores.op, moved(query), moved(key), optional)


def _masked(scores: Scores, before: Value, after: Value) -> Scores:
    condition, if_true, if_false = operands_of(after)
    seen, other = (condition, if_false) if if_true is before else (~condition, if_true)
    if (fill := fill_of(other)) is None:
        raise DeclinedError("hidden scores are not one number")
    if "mask" in scores.optional:
        guard(fill == scores.op.fill, "two masks have different fills")
        seen = seen & scores.optional["mask"]
    op = dataclasses.replace(scores.op, hiding="replace", fill=fill)
    return dataclasses.replace(scores, op=op).given(mask=seen)


def _biased(scores: Scores, bias: Value) -> Scores:
    guard("mask" not in scores.optional, "the fill of a mask is biased")
    if (first := scores.optional.get("bias")) is None:
        return scores.given(bias=bias)
    guard(not _may_cancel(first, bias), "the two offsets may cancel")
    return scores.given(
        bias=first + bias if first.dtype == bias.dtype else ops.widen(first) + ops.widen(bias)
    )


def _may_cancel(bias: Value, mask: Value) -> bool:
    """Whether two constants have large elements of opposite signs."""
    if not (bias.is_constant and mask.is_constant):
        return False
    a, b = (precise(array_of(value)) for value in (bias, mask))
    return any((x > LARGE_OFFSET).any() and (y < -LARGE_OFFSET).any() for x, y in ((a, b), (b, a)))


def _factor(scaled: Value, constant: Value) -> float:
    """What a multiplication or division by a constant scalar multiplies by."""
    number = sane(number_of(constant))
    return number if op_of(scaled, Elementwise).function == "multiply" else 1 / number
