"""How large a tensor's elements can be, as far as the way that it was computed shows."""

from __future__ import annotations

import math

import numpy as np

from ferrule.ir import Kind, Value, finite_range, kind

_SELECTING = frozenset(
    "abs broadcast concat maximum minimum negative pad reshape slice transpose".split()  # noqa: SIM905
)
_DEEPEST = 16
_MAX_TERMS = 2.0**40
"""More than a sum has in any tensor that fits in memory."""


def is_finite(x: Value) -> bool:
    """Whether a float tensor is known to hold no NaN or infinity, whatever the inputs are."""
    return _bound(x, _DEEPEST, {}) < float(finite_range(x.dtype)[1])


def _bound(x: Value, depth: int, known: dict[Value, float]) -> float:
    """Infinity or NaN where there is none."""
    if x not in known:
        known[x] = _computed_bound(x, depth, known)
    return known[x]


def _computed_bound(x: Value, depth: int, known: dict[Value, float]) -> float:
    if x.constant is not None:
        return float(np.abs(x.constant.astype(np.float64)).max(initial=0))
    if kind(x.dtype) in Kind.INTEGER:
        return 2.0 ** (8 * x.dtype.itemsize)
    if x.producer is None or not depth:
        return math.inf
    op, operands = x.producer.op, x.producer.inputs
    name = getattr(op, "function", op.name)
    bounds = [_bound(operand, depth - 1, known) for operand in operands]
    if name in _SELECTING or name in ("add", "subtract", "cast"):
        return sum(bounds)
    if name == "dequantize":
        return (bounds[0] + bounds[2]) * bounds[1]
    if name == "multiply":
        return math.prod(bounds)
    if name == "divide" and (divisor := operands[1].constant) is not None and divisor.all():
        return bounds[0] / float(np.abs(divisor).min(initial=1))
    if name in ("conv", "matmul"):
        return sum(bounds[2:], bounds[0] * bounds[1] * _MAX_TERMS)
    if name in ("pool", "reduce") and getattr(op, "reduction", None) in ("sum", "max"):
        return bounds[0] * _MAX_TERMS
    return math.inf
