"""Orthogonal polynomials, in any float type, with a degree for each element."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

from ferrule import ops
from ferrule.ir import INT64, Value


@dataclass(frozen=True)
class Family:
    """Polynomials that start from 1 and follow a recurrence of three terms.

    Attributes:
        linear: The polynomial of degree 1, from `x`.
        following: That of degree `k + 1`, from `x`, `k` and those of degrees `k` and `k - 1`.
    """

    linear: Callable[[Value], Value]
    following: Callable[[Value, Value, Value, Value], Value]

    def __call__(self, x: Value, n: Value) -> Value:
        """The value at `x` for the degree `n`, truncated. It is 0 for a negative degree."""
        degree = ops.cast(ops.where(n < math.inf, n, -1), INT64)
        highest = ops.reduce("max", degree)

        def step(k: Value, previous: Value, current: Value) -> list[Value]:
            following = self.following(x, ops.cast(k, x.dtype), current, previous)
            return [k + 1 < highest, k + 1, current, ops.where(k < degree, following, current)]

        shape, one = ops.broadcast_shapes(x.shape, n.shape), ops.constant(1, INT64)
        start = [one, ops.full(shape, 1, x.dtype), ops.broadcast_to(self.linear(x), shape)]
        result = ops.while_loop(one < highest, start, step)[-1]
        return ops.where(degree < 0, 0, ops.where(degree > 0, result, 1))

    def shifted(self, x: Value, n: Value) -> Value:
        """The same with the interval `[0, 1]` in place of `[-1, 1]`."""
        return self(x + x - 1, n)


def _chebyshev(linear: Callable[[Value], Value]) -> Family:
    return Family(linear, lambda x, _, current, previous: (x + x) * current - previous)


CHEBYSHEV = {
    "t": _chebyshev(lambda x: x),
    "u": _chebyshev(lambda x: x + x),
    "v": _chebyshev(lambda x: x + x - 1),
    "w": _chebyshev(lambda x: x + x + 1),
}
"""The first to the fourth kind, by their letters."""

HERMITE = Family(
    lambda x: x + x, lambda x, k, current, previous: (x + x) * current - (k + k) * previous
)
PROBABILISTS_HERMITE = Family(
    lambda x: x, lambda x, k, current, previous: x * current - k * previous
)
LAGUERRE = Family(
    lambda x: 1 - x,
    lambda x, k, current, previous: ((k + k + (1 - x)) * current - k * previous) / (k + 1),
)
LEGENDRE = Family(
    lambda x: x,
    lambda x, k, current, previous: ((k + k + 1) * x * current - k * previous) / (k + 1),
)
