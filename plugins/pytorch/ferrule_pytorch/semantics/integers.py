"""Python's integers have no limit, so arithmetic on one that is read from data must not wrap.

Arithmetic on sizes alone gets no check, since the runtime checks what it computes from those.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import cast

from ferrule import ops
from ferrule.ir import FLOAT64, Dim, Expr, Value, dims, require

_LIMIT = 2**63 - 1
_MESSAGE = "a Python integer in the model outgrows 64 bits"


def require_sum_fits(terms: Sequence[object]) -> None:
    """Have each run check that these can be added or subtracted."""
    if numbers := _if_from_data(terms):
        _require_within(numbers, _LIMIT // len(numbers))


def require_product_fits(a: object, b: object) -> None:
    """The same for a product."""
    if numbers := _if_from_data([a, b]):
        factor, other = sorted(numbers, key=lambda number: not isinstance(number, int))
        _require_within([other], _LIMIT // dims.maximum(dims.maximum(factor, -factor), 1))


def require_power_fits(factor: object, base: object, exponent: object) -> None:
    """The same for `factor * base ** exponent`."""
    if numbers := _if_from_data([factor, base, exponent]):
        a, b, c = (ops.cast(ops.from_dims(number), FLOAT64) for number in numbers)
        fits: Value = abs(a * b**c) < 2.0**62
        require(dims.equal(ops.to_dim(fits), 1), _MESSAGE)


def _if_from_data(numbers: Sequence[object]) -> Sequence[Dim]:
    if not all(isinstance(number, (int, Expr)) for number in numbers):
        return ()
    integers = cast("Sequence[Dim]", numbers)
    return integers if any(dims.bounds(x)[0] < 0 for x in dims.symbols_in(integers)) else ()


def _require_within(numbers: Sequence[Dim], limit: Dim) -> None:
    for number in numbers:
        fits = dims.all_of(dims.less_equal(-limit, number), dims.less_equal(number, limit))
        require(fits, _MESSAGE)
