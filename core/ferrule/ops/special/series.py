"""Ways to sum the terms of an expansion, and the precision that they need."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec

from ferrule.errors import UnsupportedError
from ferrule.ir import FLOAT64, Kind, Value, kind
from ferrule.ops.basic.casting import cast, recast
from ferrule.ops.basic.movement import reshape
from ferrule.ops.tensor.reduction import reduce

_Parameters = ParamSpec("_Parameters")


def in_float64(function: Callable[_Parameters, Value]) -> Callable[_Parameters, Value]:
    """Let a function of float64 tensors take floats of any one type, and give that type."""

    @functools.wraps(function)
    def widened(*arguments: _Parameters.args, **keywords: _Parameters.kwargs) -> Value:
        dtypes = [x.dtype for x in (*arguments, *keywords.values()) if isinstance(x, Value)]
        if len(set(dtypes)) != 1 or kind(dtypes[0]) is not Kind.FLOAT:
            given = " and ".join(map(str, dtypes))
            raise UnsupportedError(f"{function.__name__} takes floats of one type, not {given}")
        wide = {name: _wide(x) for name, x in keywords.items()}
        return recast(function(*map(_wide, arguments), **wide), dtypes[0])

    return widened


def _wide(x: Any) -> Any:
    return cast(x, FLOAT64) if isinstance(x, Value) else x


def polynomial(coefficients: Sequence[float], x: Value) -> Value:
    """By Horner's rule, from two or more coefficients, the constant one first."""
    total = coefficients[-1] * x + coefficients[-2]
    for coefficient in reversed(coefficients[:-2]):
        total = total * x + coefficient
    return total


def with_term_axis(x: Value) -> Value:
    """`x` with a last axis of size 1, to broadcast against a vector of terms."""
    return reshape(x, [*x.shape, 1])


def sum_terms(terms: Value) -> Value:
    """The sum along the axis that `with_term_axis` adds."""
    return reduce("sum", terms, [-1])
