"""Finding the distinct slices of a tensor, by sorting them and comparing neighbours."""

from __future__ import annotations

from ferrule.ir import INT64, Value, dims
from ferrule.ops.basic.casting import cast
from ferrule.ops.basic.common import normalize_axis
from ferrule.ops.basic.elementwise import equal, is_nan, maximum
from ferrule.ops.basic.movement import move_axis, reshape
from ferrule.ops.control.flow import for_loop
from ferrule.ops.tensor.creation import full, iota
from ferrule.ops.tensor.indexing import flat_nonzero, gather, scatter_elements
from ferrule.ops.tensor.reduction import cumulative, reduce, top_k


def unique(x: Value, axis: int = 0, *, ascending: bool = True) -> tuple[Value, Value, Value, Value]:
    """The distinct slices along `axis`, in lexicographic order or else as they first occur.

    Like `np.unique`, it also gives where each first occurs, which of them each slice of `x` is, and
    how often each occurs. Their number is a new symbol. NaN equals NaN here, and sorts last.
    """
    axis = normalize_axis(axis, x.rank)
    slices = move_axis(x, axis, 0)
    rows = reshape(slices, [slices.shape[0], dims.product(slices.shape[1:])])
    order = _row_order(rows)
    starts = _starts_a_run(gather(rows, order))
    first = gather(order, flat_nonzero(starts))
    inverse = gather(cumulative("sum", cast(starts, INT64), 0) - 1, _inverted(order))
    if not ascending:
        first, shuffle = top_k(first, first.size, largest=False)
        inverse = gather(_inverted(shuffle), inverse)
    zeros, ones = full(first.shape, 0, INT64), full(inverse.shape, 1, INT64)
    return gather(x, first, axis), first, inverse, scatter_elements(zeros, inverse, ones, 0, "add")


def _argsort(keys: Value) -> Value:
    return top_k(keys, keys.size, largest=False)[1]


def _row_order(rows: Value) -> Value:
    """A stable lexicographic order: one stable sort for each column, from the last to the first."""
    count, width = rows.shape
    if width == 1:
        return _argsort(reshape(rows, [count]))

    def sort_by_column(step: Value, order: Value) -> list[Value]:
        return [gather(order, _argsort(gather(gather(rows, -1 - step, 1), order)))]

    return for_loop(width, [iota(count)], sort_by_column)[0]


def _starts_a_run(rows: Value) -> Value:
    """Whether each row is the first, or differs from the one before it."""
    places = iota(rows.shape[0])
    previous = gather(rows, maximum(places - 1, 0))
    same = equal(rows, previous) | (is_nan(rows) & is_nan(previous))
    return equal(places, 0) | ~reduce("min", same, [1])


def _inverted(permutation: Value) -> Value:
    return scatter_elements(permutation, permutation, iota(permutation.size), 0)
