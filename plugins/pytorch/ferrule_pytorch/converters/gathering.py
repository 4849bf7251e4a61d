"""Reading and writing by index along one axis. Most of these indices may not count from the end."""

from __future__ import annotations

import math
from collections.abc import Callable

from ferrule import UnsupportedError, ops
from ferrule.frontend import ConverterMap
from ferrule.ir import BOOL, INT64, Dim, DType, Kind, Operand, Value, finite_range, kind
from ferrule_pytorch.converters.distances import renorm
from ferrule_pytorch.semantics.addressing import (
    Combine,
    from_front,
    put_slices,
    replaced,
    with_an_axis,
)
from ferrule_pytorch.semantics.promotion import converted

converters = ConverterMap()

_REDUCTIONS: dict[str | None, Combine] = {
    None: "replace",
    "add": "add",
    "sum": "add",
    "mean": "add",
    "multiply": "multiply",
    "prod": "multiply",
    "amin": "minimum",
    "amax": "maximum",
}


@converters.add("aten::embedding")
def embedding(table: Value, indices: Value, *_for_gradients: object) -> Value:
    return ops.gather(table, from_front(indices, table.shape[0]))


@converters.add("aten::embedding_renorm")
def embedding_renorm(table: Value, indices: Value, limit: float, order: float) -> Value:
    rows = ops.flatten(indices)
    return put_slices(table, 0, rows, renorm(ops.gather(table, rows), order, 0, limit))


@converters.add("aten::index_select")
def index_select(x: Value, dim: int, indices: Value) -> Value:
    source = with_an_axis(x)
    taken = ops.gather(source, from_front(ops.flatten(indices), source.shape[dim]), dim)
    return taken if x.rank else ops.reshape(taken, [])


@converters.add("aten::gather", ignores=["sparse_grad"])
def gather(x: Value, dim: int, indices: Value) -> Value:
    if indices.size == 0:  # then its shape need not fit
        return ops.full(indices.shape, 0, x.dtype)
    x = with_an_axis(x)
    taken = ops.gather_elements(x, from_front(with_an_axis(indices), x.shape[dim]), dim)
    return ops.reshape(taken, indices.shape)


@converters.add("aten::one_hot")
def one_hot(indices: Value, classes: Dim) -> Value:
    if classes == -1:
        classes = ops.to_dim(ops.reduce("max", indices) + 1, signed=False)
    return ops.cast(ops.one_hot(from_front(indices, classes), classes), INT64)


def _neutral(combine: Combine, dtype: DType) -> float:
    low, high = (-math.inf, math.inf) if kind(dtype) is Kind.FLOAT else finite_range(dtype)
    return {"add": 0, "multiply": 1, "minimum": high, "maximum": low}[combine]


def _reduced(
    write: Callable[[Value, Value, Combine], Value],
    x: Value,
    updates: Value,
    reduce: str | None,
    include_self: bool,
) -> Value:
    """`x` with `updates` reduced into the places where `write(x, updates, combine)` puts them."""
    if reduce not in _REDUCTIONS:
        raise UnsupportedError(f"{reduce!r} is not a reduction")
    combine = _REDUCTIONS[reduce]
    if not include_self:
        x = write(x, ops.full(updates.shape, _neutral(combine, x.dtype), x.dtype), "replace")
    if reduce != "mean":
        return write(x, updates, combine)
    total = write(ops.widen(x), ops.widen(updates), combine)
    own, ones = ops.full(x.shape, int(include_self), INT64), ops.full(updates.shape, 1, INT64)
    count = ops.cast(ops.maximum(write(own, ones, "add"), 1), total.dtype)
    return ops.cast(total / count if kind(x.dtype) is Kind.FLOAT else total // count, x.dtype)


@converters.add("aten::scatter_reduce.two")
def scatter_reduce(
    x: Value,
    dim: int,
    indices: Value,
    source: Operand,
    reduce: str | None,
    *,
    include_self: bool = True,
) -> Value:
    if indices.size == 0:
        return x
    target, updates = with_an_axis(x), converted(source, x.dtype)
    at = from_front(with_an_axis(indices), target.shape[dim])
    for axis in range(updates.rank):
        updates = ops.narrow(updates, axis, 0, at.shape[axis])

    def write(into: Value, values: Value, combine: Combine) -> Value:
        return ops.scatter_elements(into, at, values, dim, combine)

    written = _reduced(write, target, ops.broadcast_to(updates, at.shape), reduce, include_self)
    return ops.reshape(written, x.shape)


@converters.add(*(f"aten::scatter.{form}" for form in ("src", "value", "reduce", "value_reduce")))
def scatter(
    x: Value, dim: int, indices: Value, source: Operand, *, reduce: str | None = None
) -> Value:
    return scatter_reduce(x, dim, indices, source, reduce)


@converters.add("aten::scatter_add")
def scatter_add(x: Value, dim: int, indices: Value, source: Value) -> Value:
    return scatter_reduce(x, dim, indices, source, "add")


@converters.add("aten::index_reduce", "aten::index_copy")
def index_reduce(
    x: Value,
    dim: int,
    indices: Value,
    source: Value,
    reduce: str | None = None,
    *,
    include_self: bool = True,
) -> Value:
    target = with_an_axis(x)
    at = from_front(ops.flatten(indices), target.shape[dim])

    def write(into: Value, values: Value, combine: Combine) -> Value:
        return put_slices(into, dim, at, values, combine)

    return ops.reshape(_reduced(write, target, with_an_axis(source), reduce, include_self), x.shape)


@converters.add("aten::index_add")
def index_add(x: Value, dim: int, indices: Value, source: Value, *, alpha: Operand) -> Value:
    if alpha != 1:
        scale = converted(alpha, x.dtype)
        source = source & scale if x.dtype == BOOL else source * scale
    return index_reduce(x, dim, indices, source, "add")


@converters.add("aten::index_fill.int_Scalar", "aten::index_fill.int_Tensor")
def index_fill(x: Value, dim: int, indices: Value, fill: Operand) -> Value:
    target = with_an_axis(x)
    slices = ops.broadcast_to(converted(fill, x.dtype), replaced(target.shape, dim, indices.size))
    return ops.reshape(put_slices(target, dim, ops.flatten(indices), slices), x.shape)
