"""PyTorch's conventions for the axes of a reduction or a scan."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

from ferrule import ops
from ferrule.ir import Dim, Value, dims

Axes: TypeAlias = int | Sequence[int] | None


def reduced_axes(x: Value, dim: Axes) -> tuple[int, ...]:
    """The axes that `dim` names. `None` and an empty list name all, and a scalar has none."""
    listed = [dim] if isinstance(dim, int) else dim
    if not listed or not x.rank:
        return tuple(range(x.rank))
    return ops.normalize_axes(listed, x.rank)


def reduced_count(x: Value, dim: Axes) -> Dim:
    """How many elements go into each result of a reduction."""
    return dims.product(x.shape[axis] for axis in reduced_axes(x, dim))


def reduced_shape(x: Value, dim: Axes, keepdim: bool) -> list[Dim]:
    """The shape of a reduction's result."""
    axes = reduced_axes(x, dim)
    if keepdim:
        return [1 if axis in axes else size for axis, size in enumerate(x.shape)]
    return [size for axis, size in enumerate(x.shape) if axis not in axes]
