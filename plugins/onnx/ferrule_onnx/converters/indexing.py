"""Operators that read or write by index."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Literal

import numpy as np

from ferrule import ModelError, ops
from ferrule.frontend import ConverterMap, choose
from ferrule.ir import FLOAT64, INT64, STRING, Kind, Value, dims, kind, require

converters = ConverterMap()

_COMBINE: dict[str, Literal["replace", "add", "multiply", "minimum", "maximum"]] = {
    "none": "replace",
    "add": "add",
    "mul": "multiply",
    "min": "minimum",
    "max": "maximum",
}


@converters.add("Gather", since=1)
def gather(x: Value, indices: Value, *, axis: int = 0) -> Value:
    return ops.gather(x, indices, axis)


@converters.add("GatherElements", since=11)
def gather_elements(x: Value, indices: Value, *, axis: int = 0) -> Value:
    return ops.gather_elements(x, indices, axis)


@converters.add("GatherND", since=11)
def gather_nd(x: Value, indices: Value, *, batch_dims: int = 0) -> Value:
    return ops.gather_nd(x, indices, batch_dims)


@converters.add("Scatter", since=9)
@converters.add("ScatterElements", since=11)
def scatter_elements(
    x: Value, indices: Value, updates: Value, *, axis: int = 0, reduction: str = "none"
) -> Value:
    if reduction == "mean":
        return _scatter_mean(
            x,
            updates,
            lambda base, items: ops.scatter_elements(base, indices, items, axis, "add"),
            functools.partial(ops.gather_elements, indices=indices, axis=axis),
        )
    return ops.scatter_elements(x, indices, updates, axis, choose("reduction", reduction, _COMBINE))


@converters.add("ScatterND", since=11)
def scatter_nd(x: Value, indices: Value, updates: Value, *, reduction: str = "none") -> Value:
    if reduction == "mean":
        return _scatter_mean(
            x,
            updates,
            lambda base, items: ops.scatter_nd(base, indices, items, "add"),
            functools.partial(ops.gather_nd, indices=indices),
        )
    return ops.scatter_nd(x, indices, updates, choose("reduction", reduction, _COMBINE))


def _scatter_mean(
    x: Value,
    updates: Value,
    add_into: Callable[[Value, Value], Value],
    read_back: Callable[[Value], Value],
) -> Value:
    """The mean of each element and its updates. That of integers is exact, and rounds down."""
    family = kind(x.dtype)
    if family not in Kind.REAL or updates.dtype != x.dtype:
        raise ModelError(f"cannot take the mean of {x.type} and {updates.type}")
    wide = FLOAT64 if family is Kind.FLOAT else INT64 if family is Kind.SIGNED else np.uint64
    base, items = ops.cast(x, wide), ops.cast(updates, wide)
    counts = add_into(ops.full(x.shape, 1, wide), ops.full(updates.shape, 1, wide))
    if family is Kind.FLOAT:
        return ops.cast(add_into(base, items) / counts, x.dtype)
    # The sum itself may overflow; the sums of the quotients and of the remainders do no harm.
    shares = read_back(counts)
    whole = add_into(base // counts, items // shares)
    return ops.cast(whole + add_into(base % counts, items % shares) // counts, x.dtype)


@converters.add("TensorScatter", since=24)
def tensor_scatter(
    cache: Value,
    update: Value,
    starts: Value | None = None,
    *,
    axis: int = -2,
    mode: str = "linear",
) -> Value:
    axis = ops.normalize_axis(axis, cache.rank)
    if axis == 0 or update.rank != cache.rank:
        raise ModelError(f"cannot write {update.type} into {cache.type} along axis {axis}")
    rows = update.shape[: axis + 1]
    *outer, place = (ops.positions(rows, i) for i in range(len(rows)))
    if starts is not None:
        place = place + ops.reshape(starts, [rows[0], *[1] * axis])
    if choose("mode", mode, {"linear": False, "circular": True}):
        place = place % cache.shape[axis]
    same = dims.all_of(*map(dims.equal, rows[:-1], cache.shape))
    require(same, "an update {} does not fit the cache {}", update.shape, cache.shape)
    coordinates = ops.stack([ops.broadcast_to(at, rows) for at in (*outer, place)], -1)
    return ops.scatter_nd(cache, coordinates, update)


@converters.add("ReverseSequence", since=10)
def reverse_sequence(x: Value, lengths: Value, *, batch_axis: int = 1, time_axis: int = 0) -> Value:
    if x.rank < 2 or {batch_axis, time_axis} != {0, 1}:
        raise ModelError("its batch and time axes must be the first two of its input")
    return ops.reverse_prefixes(x, lengths, batch_axis=batch_axis, time_axis=time_axis)


@converters.add("Compress", since=9)
def compress(x: Value, condition: Value, *, axis: int | None = None) -> Value:
    if condition.rank != 1:
        raise ModelError(f"its condition must be a vector, not {condition.type}")
    kept = ops.flat_nonzero(condition)
    return ops.gather(ops.flatten(x) if axis is None else x, kept, axis or 0)


@converters.add("NonZero", since=9)
def nonzero(x: Value) -> Value:
    return ops.nonzero(ops.not_equal(x, ops.zeros([], STRING)) if x.dtype == STRING else x)
