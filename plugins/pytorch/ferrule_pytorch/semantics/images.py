"""What the converters of operators on images share: optional batches, and lists by axis."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeVar

from ferrule import ModelError, ops
from ferrule.ir import Value

_T = TypeVar("_T")


def batched(x: Value, axes: int) -> Value:
    """`[N, C, ...]` with `axes` more axes. PyTorch takes a single image without `N`."""
    if x.rank not in (axes + 1, axes + 2):
        raise ModelError(f"{x.type} is neither an image of {axes} axes nor a batch of them")
    return x if x.rank == axes + 2 else ops.unsqueeze(x, [0])


def batched_like(result: Value, x: Value) -> Value:
    """A result for `batched(x)`, without the axis that was added for it."""
    return result if result.rank == x.rank else ops.squeeze(result, [0])


def per_axis(items: Sequence[_T], axes: int) -> list[_T]:
    """A list in which one item may stand for all."""
    return list(items) * (axes if len(items) == 1 else 1)
