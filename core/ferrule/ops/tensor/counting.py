"""Zeros, and sums that start from them."""

from __future__ import annotations

from collections.abc import Iterable

from ferrule.ir import INT64, STRING, Dim, DType, Value
from ferrule.ops.basic.literals import constant
from ferrule.ops.basic.movement import broadcast_to
from ferrule.ops.tensor.creation import full
from ferrule.ops.tensor.indexing import scatter_elements
from ferrule.ops.tensor.reordering import flatten


def zeros(shape: Iterable[Dim], dtype: DType) -> Value:
    """A tensor of what fills where nothing else is given: 0, false or the empty string."""
    return broadcast_to(constant("" if dtype == STRING else 0, dtype), shape)


def tally(bins: Value, count: Dim, weights: Value | None = None) -> Value:
    """How often each number below `count` is among `bins`, or the sum of its `weights`."""
    weights = full(bins.shape, 1, INT64) if weights is None else broadcast_to(weights, bins.shape)
    start = zeros([count], weights.dtype)
    return scatter_elements(start, flatten(bins), flatten(weights), 0, "add")
