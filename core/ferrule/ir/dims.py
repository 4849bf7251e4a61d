"""The algebra of dimensions: integers, or expressions over symbols kept in canonical form.

Every function takes and returns a `Dim`, and gives a plain `int` whenever the answer is known.
A *condition* is a dim that is 1 where it holds and 0 where it does not. Division rounds down, as
Python's does. Dividing by zero gives an unspecified number, never an error: whoever divides by
something that may be zero also requires that it is not.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import cast

from ferrule.ir.expr import (
    Call,
    Dim,
    Expr,
    Function,
    Polynomial,
    Symbol,
    bounds,
    floordiv,
    mod,
    order,
    postorder,
    remembered,
    terms,
    total,
)
from ferrule.limits import MAX_SIZE

__all__ = [
    "MAX_SIZE",
    "all_of",
    "any_of",
    "bounds",
    "broadcast",
    "ceildiv",
    "clamp",
    "equal",
    "floordiv",
    "is_nonnegative",
    "less",
    "less_equal",
    "maximum",
    "minimum",
    "mod",
    "not_equal",
    "product",
    "select",
    "substitute",
    "symbols_in",
    "truncdiv",
]

_PROOF_DEPTH, _MOST_CALLS = 3, 4


product = cast("Callable[[Iterable[Dim]], Dim]", math.prod)
"""The product of some dims, which is 1 if there are none."""


@remembered
def is_nonnegative(dim: Dim, _depth: int = _PROOF_DEPTH) -> bool:
    """Whether `dim >= 0` can be proved for every value of its symbols."""
    low, high = bounds(dim)
    if low >= 0 or high < 0 or _depth == 0:
        return low >= 0
    # Intervals forget that `n - min(n, 5)` mentions `n` twice, so open one call and look again.
    for call, factor in _calls_to_open(dim):
        rest = dim - factor * call
        if call.function in ("min", "max", "select"):
            choices = call.arguments[1:] if call.function == "select" else call.arguments
            one_is_enough = call.function == ("max" if factor > 0 else "min")
            proofs = (is_nonnegative(rest + factor * choice, _depth - 1) for choice in choices)
            if any(proofs) if one_is_enough else all(proofs):
                return True
        elif call.function == "floordiv":
            numerator, divisor = call.arguments
            if isinstance(divisor, int) and divisor > 0:
                worst = numerator - (divisor - 1) if factor > 0 else numerator
                if is_nonnegative(rest * divisor + factor * worst + divisor - 1, _depth - 1):
                    return True
    return False


def _calls_to_open(dim: Dim) -> list[tuple[Call, int]]:
    """Terms that are one call, with their factors. A long sum has too many to try them all."""
    parts = terms(dim)
    calls = [(m[0], f) for m, f in parts.items() if len(m) == 1 and isinstance(m[0], Call)]
    if len(calls) > _MOST_CALLS:
        mentions = Counter(symbol for monomial in parts for symbol in symbols_in(monomial))
        calls = [item for item in calls if any(mentions[s] > 1 for s in item[0].symbols)]
    return calls if len(calls) <= _MOST_CALLS else []


def ceildiv(a: Dim, b: Dim) -> Dim:
    """`a / b` rounded up."""
    return floordiv(a + b - 1, b) if bounds(b)[0] > 0 else -floordiv(-a, b)


def truncdiv(a: Dim, b: Dim) -> Dim:
    """`a / b` rounded toward zero, as C does."""
    return select(equal(less(a, 0), less(b, 0)), floordiv(a, b), ceildiv(a, b))


@remembered
def minimum(*dims: Dim) -> Dim:
    """The least of `dims`."""
    return _extreme("min", dims, min, lambda a, b: is_nonnegative(b - a))


@remembered
def maximum(*dims: Dim) -> Dim:
    """The greatest of `dims`."""
    return _extreme("max", dims, max, lambda a, b: is_nonnegative(a - b))


def clamp(dim: Dim, low: Dim, high: Dim) -> Dim:
    """`dim` limited to `[low, high]`; `high` wins if they cross."""
    return minimum(maximum(dim, low), high)


def _extreme(
    function: Function,
    dims: Iterable[Dim],
    pick: Callable[[Iterable[int]], int],
    beats: Callable[[Dim, Dim], bool],
) -> Dim:
    kept: list[Dim] = []
    for dim in _flattened(function, dims):
        if not any(beats(other, dim) for other in kept):
            kept = [other for other in kept if not beats(dim, other)] + [dim]
    if len(kept) == 1:
        return kept[0]
    lows, highs = zip(*map(bounds, kept), strict=True)
    return Call(function, tuple(kept), (pick(lows), pick(highs)))


def _flattened(function: Function, dims: Iterable[Dim]) -> list[Dim]:
    """The distinct operands of an associative, commutative and idempotent function, sorted."""
    found: set[Dim] = set()
    for dim in dims:
        found.update(dim.arguments if isinstance(dim, Call) and dim.function == function else [dim])
    return sorted(found, key=order)


@remembered
def broadcast(*dims: Dim) -> Dim:
    """The size that `dims` broadcast to, *given* that they do: the one that is not 1."""
    sizes = [dim for dim in _flattened("broadcast", dims) if dim != 1]
    if sizes and isinstance(sizes[-1], int):
        return sizes[-1]
    if never_one := [size for size in sizes if bounds(size)[0] > 1]:
        return never_one[0]
    sizes = [size for size in sizes if not any(_is_capped(size, other) for other in sizes)]
    if len(sizes) <= 1:
        return sizes[0] if sizes else 1
    lows, highs = zip(*map(bounds, sizes), strict=True)
    return Call("broadcast", tuple(sizes), (min(lows), max(highs)))


def _is_capped(size: Dim, other: Dim) -> bool:
    """Whether `size` is `min(other, cap)`, like a slice of a table of positions."""
    if not isinstance(size, Call) or size.function != "min" or other not in size.arguments:
        return False
    return all(bounds(cap)[0] >= 1 for cap in size.arguments if cap != other)


@remembered
def select(condition: Dim, if_true: Dim, if_false: Dim) -> Dim:
    """`if_true` where `condition > 0`, else `if_false`."""
    if if_true == if_false or is_nonnegative(condition - 1):
        return if_true
    if is_nonnegative(-condition):
        return if_false
    if (if_true, if_false) == (1, 0) and bounds(condition) == (0, 1):
        return condition
    if isinstance(condition, Call) and condition.function == "select":
        test, yes, no = condition.arguments
        if isinstance(yes, int) and isinstance(no, int):
            return select(test, select(yes, if_true, if_false), select(no, if_true, if_false))
    lows, highs = zip(bounds(if_true), bounds(if_false), strict=True)
    return Call("select", (condition, if_true, if_false), (min(lows), max(highs)))


def less(a: Dim, b: Dim) -> Dim:
    """The condition `a < b`."""
    return select(b - a, 1, 0)


def less_equal(a: Dim, b: Dim) -> Dim:
    """The condition `a <= b`."""
    return select(a - b, 0, 1)


@remembered
def equal(a: Dim, b: Dim) -> Dim:
    """The condition `a == b`."""
    return 1 if a == b else select(maximum(a - b, b - a), 0, 1)


def not_equal(a: Dim, b: Dim) -> Dim:
    """The condition `a != b`."""
    return select(equal(a, b), 0, 1)


def all_of(*conditions: Dim) -> Dim:
    """The condition that every one of `conditions` holds."""
    return minimum(1, *conditions)


def any_of(*conditions: Dim) -> Dim:
    """The condition that one of `conditions` holds."""
    return maximum(0, *conditions)


FUNCTIONS: Mapping[Function, Callable[..., Dim]] = {
    "floordiv": floordiv,
    "mod": mod,
    "min": minimum,
    "max": maximum,
    "broadcast": broadcast,
    "select": select,
}


def symbols_in(dims: Iterable[Dim]) -> set[Symbol]:
    """The symbols that `dims` mention."""
    found: set[Symbol] = set()
    for dim in dims:
        if isinstance(dim, Expr):
            found |= dim.symbols
    return found


def substitute(dim: Dim, values: Mapping[Symbol, Dim]) -> Dim:
    """`dim` with symbols replaced by their `values`, simplified; an `int` if all are known."""
    return substitute_again(dim, values, {})


def substitute_again(dim: Dim, values: Mapping[Symbol, Dim], results: dict[Dim, Dim]) -> Dim:
    """`substitute`, which adds to and reuses the `results` of earlier calls with these values."""
    if isinstance(dim, int):
        return dim
    for expr in postorder([dim], results.__contains__):
        if isinstance(expr, Symbol):
            results[expr] = values.get(expr, expr)
        elif isinstance(expr, Call):
            results[expr] = FUNCTIONS[expr.function](*(results.get(a, a) for a in expr.arguments))
        elif isinstance(expr, Polynomial):
            results[expr] = total(
                factor * product(results[a] for a in atoms) for atoms, factor in expr.terms
            )
    return results[dim]
