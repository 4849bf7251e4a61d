"""Ways to sum the terms of an expansion."""

from __future__ import annotations

from collections.abc import Sequence

from ferrule import ops
from ferrule.ir import Value


def polynomial(coefficients: Sequence[float], x: Value) -> Value:
    """By Horner's rule, from two or more coefficients, the constant one first."""
    total = coefficients[-1] * x + coefficients[-2]
    for coefficient in reversed(coefficients[:-2]):
        total = total * x + coefficient
    return total


def with_term_axis(x: Value) -> Value:
    """`x` with a last axis of size 1, to broadcast against a vector of terms."""
    return ops.reshape(x, [*x.shape, 1])


def sum_terms(terms: Value) -> Value:
    """The sum along the axis that `with_term_axis` adds."""
    return ops.reduce("sum", terms, [-1])
