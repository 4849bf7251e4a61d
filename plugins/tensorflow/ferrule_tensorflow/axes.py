"""Ops along an axis that TensorFlow passes as a tensor, and that may be known only at run time."""

from __future__ import annotations

from collections.abc import Sequence

from ferrule import ops
from ferrule.ir import Dim, Shape, Value, dims


def marks_of(axes: Sequence[Dim], rank: int) -> Shape:
    """For every axis of a tensor, the condition that it is one of `axes`."""
    return ops.place_on_axes(axes, [1] * len(axes), [0] * rank)


def pick(items: Sequence[Dim], axis: Dim) -> Dim:
    """`items[axis]`."""
    picked: Dim = items[0] if items else 0
    for mark, item in zip(marks_of([axis], len(items)), items, strict=True):
        picked = dims.select(mark, item, picked)
    return picked


def exposed(x: Value, axis: Dim) -> tuple[Value, int]:
    """`x` in a shape where `axis` is an int, and that int. If need be it is `(outer, n, inner)`."""
    if isinstance(axis, int):
        return x, ops.normalize_axis(axis, x.rank)
    outer = pick([dims.product(x.shape[:i]) for i in range(x.rank)], axis)
    inner = pick([dims.product(x.shape[i + 1 :]) for i in range(x.rank)], axis)
    return ops.reshape(x, [outer, pick(x.shape, axis), inner]), 1


def restored(result: Value, x: Value, axis: Dim, sizes: Sequence[Dim]) -> Value:
    """Undo `exposed` for a `result` that has `sizes` in the place of that axis of `x`."""
    if isinstance(axis, int):
        return result
    shapes = [(*x.shape[:i], *sizes, *x.shape[i + 1 :]) for i in range(x.rank)]
    return ops.reshape(result, [pick(choices, axis) for choices in zip(*shapes, strict=True)])
