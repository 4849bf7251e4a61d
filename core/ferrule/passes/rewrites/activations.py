"""Recovering GELU, however its factors are grouped.

A product is multiplied out into terms, and these are compared with the definition's. Like terms
are not collected, so nothing matches by way of a cancellation that infinity would break.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

from ferrule import ops
from ferrule.ir import FLOAT32, FLOAT64, Value
from ferrule.ir.dtypes import epsilon_of
from ferrule.passes.patterns import Head, head_of, node
from ferrule.passes.rewriter import DeclinedError, Rewrites, guard
from ferrule.passes.rewrites.queries import number_of, operands_of

rewrites = Rewrites()

_DEEPEST = 5
_MAX_TERMS = 2
_SLOPE = math.sqrt(2 / math.pi)
_CUBIC = 0.044715


class _Spelling(NamedTuple):
    """`x * (offset + weight * gate(p))`, where `p` has these `coefficients` by power of `x`."""

    function: Callable[[Value], Value]
    offset: float
    weight: float
    coefficients: Mapping[int, float]


_SPELLINGS: Mapping[Head | None, _Spelling] = {
    "erf": _Spelling(ops.gelu, 0.5, 0.5, {1: math.sqrt(0.5)}),
    "erfc": _Spelling(ops.gelu, 0, 0.5, {1: -math.sqrt(0.5)}),
    "tanh": _Spelling(ops.gelu_tanh, 0.5, 0.5, {1: _SLOPE, 3: _SLOPE * _CUBIC}),
    "sigmoid": _Spelling(ops.gelu_tanh, 0, 1, {1: 2 * _SLOPE, 3: 2 * _SLOPE * _CUBIC}),
}


class _Term(NamedTuple):
    coefficient: float
    factors: tuple[Value, ...]


@rewrites.add(node(("multiply", "divide")))
def recover_gelu(root: Value) -> Value:
    """GELU by `erf` or `erfc`, and its approximation by `tanh` or `sigmoid`."""
    guard(root.dtype in (FLOAT32, FLOAT64), "its type is too coarse to hold GELU's constants")
    terms = _multiply_out(root)
    factors = max((term.factors for term in terms), key=len)
    for x, gate in (factors, factors[::-1]) if len(factors) == 2 else ():
        if (spelling := _SPELLINGS.get(_head(gate))) and _is_private(gate, root):
            outer = [_Term(spelling.weight, (x, gate)), _Term(spelling.offset, (x,))]
            inner = [_Term(c, (x,) * power) for power, c in spelling.coefficients.items()]
            if _agree(terms, outer) and _agree(_multiply_out(operands_of(gate)[0]), inner):
                return spelling.function(x)
    raise DeclinedError("its terms are not GELU's")


def _head(value: Value) -> Head | None:
    return None if value.producer is None else head_of(value.producer.op)


def _is_private(value: Value, root: Value) -> bool:
    """Whether `value` has one reader, and is computed in the same block as `root`."""
    if value.producer is None or root.producer is None:
        return False
    return len(value.users) == 1 and value.producer.block is root.producer.block


def _multiply_out(root: Value) -> list[_Term]:
    """`root` as a sum of products, opening only the nodes that nothing else reads."""

    def expand(value: Value, depth: int) -> list[_Term]:
        if value.is_constant and value.size == 1:
            return [_Term(number_of(value), ())]
        if depth == _DEEPEST or (depth and not _is_private(value, root)):
            return [_Term(1, (value,))]
        head = _head(value)
        if head not in ("add", "multiply", "divide", "negative"):
            return [_Term(1, (value,))]
        return _combine(head, *(expand(operand, depth + 1) for operand in operands_of(value)))

    return expand(root, 0)


def _combine(head: Head | None, left: list[_Term], right: list[_Term] | None = None) -> list[_Term]:
    if right is None:
        right = [_Term(-1, ())]
    if head == "divide":
        (divisor, factors), *others = right
        guard(divisor and not factors and not others, "it divides by more than a number")
        right = [_Term(1 / divisor, ())]
    if head == "add":
        terms = left + right
    else:
        terms = [_Term(a * b, first + second) for a, first in left for b, second in right]
    guard(len(terms) <= _MAX_TERMS, "it has too many terms")
    return terms


def _agree(found: list[_Term], expected: list[_Term]) -> bool:
    """Whether two sums are equal, but for the rounding of their constants to the element type."""
    expected = [term for term in expected if term.coefficient]
    tolerance = 2 * epsilon_of(expected[0].factors[0].dtype)
    return len(found) == len(expected) and all(
        any(
            sorted(map(id, term.factors)) == sorted(map(id, wanted.factors))
            and math.isclose(term.coefficient, wanted.coefficient, rel_tol=tolerance)
            for term in found
        )
        for wanted in expected
    )
