"""Axes that may be known only at run time.

Each function takes axes as dims. Where they are ints it builds just what the plain op would.
Otherwise the result still has a fixed rank, and `dims.select` decides where each size goes.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence

from ferrule.errors import ModelError
from ferrule.ir import Dim, Shape, Value, dims, require
from ferrule.ops.basic.common import as_shape
from ferrule.ops.basic.movement import reshape
from ferrule.ops.control.ranks import by_cases


def place_on_axes(axes: Sequence[Dim], items: Sequence[Dim], defaults: Sequence[Dim]) -> Shape:
    """`defaults`, which has an entry for every axis, with `items[i]` in the place of `axes[i]`."""
    if len(items) != len(axes):
        raise ModelError(f"{len(items)} values do not fit {len(axes)} axes")
    placed = tuple(defaults)
    for axis, item in zip(_wrapped(axes, len(placed)), items, strict=True):
        placed = tuple(dims.select(dims.equal(axis, i), item, old) for i, old in enumerate(placed))
    return placed


def insert_axes(x: Value, axes: Sequence[Dim]) -> Value:
    """`unsqueeze`, for axes that are dims."""
    shape, waiting = [], (*x.shape, 1)
    for mark in _marks(axes, x.rank + len(axes)):
        shape.append(dims.select(mark, 1, waiting[0]))
        waiting = _either(mark, waiting, (*waiting[1:], 1))
    return reshape(x, shape)


def remove_axes(x: Value, axes: Sequence[Dim]) -> Value:
    """`squeeze`, for axes that are dims."""
    marks = _marks(axes, x.rank)
    for axis, (mark, size) in enumerate(zip(marks, x.shape, strict=True)):
        removable = dims.select(mark, dims.equal(size, 1), 1)
        require(removable, f"cannot squeeze axis {axis} of shape {{}}", x.shape)
    return reshape(x, _unmarked(x.shape, marks, x.rank - len(axes)))


def remove_unit_axes(x: Value) -> Value:
    """`x` without any axis of size 1. Where such a size is free, the result's rank varies."""
    marks = tuple(dims.equal(size, 1) for size in x.shape)
    least, most = marks.count(0), x.rank - marks.count(1)

    def case(rank: int) -> Value:
        if rank in (least, most):
            pairs = zip(x.shape, marks, strict=True)
            return reshape(x, [s for s, mark in pairs if mark == 0 or (mark != 1 and rank == most)])
        return reshape(x, _unmarked(x.shape, marks, rank))

    return by_cases(x.rank - sum(marks), range(least, most + 1), case)


def along_axis(x: Value, axis: Dim, function: Callable[[Value, int], Value]) -> Value:
    """`function(x, axis)`, for a function that keeps the shape and needs an int as its axis."""
    grouped, (known,) = _grouped(x, [axis])
    return reshape(function(grouped, known), x.shape)


def over_axes(
    x: Value,
    axes: Sequence[Dim],
    reduction: Callable[[Value, Sequence[int]], Value],
    *,
    keepdims: bool = False,
) -> Value:
    """`reduction(x, axes)`, for a function that takes only ints and leaves its axes at size 1."""
    marks = _marks(axes, x.rank)
    result = reduction(*_grouped(x, axes))
    if keepdims:
        return reshape(result, map(dims.select, marks, itertools.repeat(1), x.shape))
    return reshape(result, _unmarked(x.shape, marks, x.rank - len(axes)))


def _wrapped(axes: Sequence[Dim], rank: int) -> Shape:
    """The axes counted from the front. They must be in range and distinct."""
    given = as_shape(axes)
    require(int(len(given) <= rank), f"a tensor of rank {rank} does not have the axes {{}}", given)
    for axis in given:
        inside = dims.all_of(dims.less_equal(-rank, axis), dims.less(axis, rank))
        require(inside, f"axis {{}} is out of range for a tensor of rank {rank}", axis)
    wrapped = tuple(axis % rank for axis in given)
    for pair in itertools.combinations(wrapped, 2):
        require(dims.not_equal(*pair), "the axes {} repeat", given)
    return wrapped


def _marks(axes: Sequence[Dim], rank: int) -> Shape:
    """For every axis of a tensor, the condition that it is one of `axes`."""
    marks = place_on_axes(axes, [1] * len(axes), [0] * rank)
    return (1,) * rank if len(axes) == rank else marks


def _either(condition: Dim, if_true: Shape, if_false: Shape) -> Shape:
    """One of two shapes, cut to the length of the shorter."""
    return tuple(dims.select(condition, a, b) for a, b in zip(if_true, if_false, strict=False))


def _unmarked(shape: Shape, marks: Shape, count: int) -> Shape:
    """The `count` sizes whose marks are not set."""
    kept: Shape = (1,) * count
    for mark, size in zip(reversed(marks), reversed(shape), strict=True):
        kept = _either(mark, kept, (size, *kept))
    return kept


def _grouped(x: Value, axes: Sequence[Dim]) -> tuple[Value, tuple[int, ...]]:
    """`x` in a shape where `axes` are ints, and those ints.

    The chosen axes alternate with the merged runs of others, as in `(outer, n, inner)`.
    """
    marks = _marks(axes, x.rank)
    if all(isinstance(mark, int) for mark in marks):
        return x, tuple(axis for axis, mark in enumerate(marks) if mark == 1)
    groups: Shape = (1,) * (2 * len(axes) + 1)
    for mark, size in zip(reversed(marks), reversed(x.shape), strict=True):
        groups = _either(mark, (1, size, *groups), (size * groups[0], *groups[1:]))
    return reshape(x, groups), tuple(range(1, len(groups), 2))
