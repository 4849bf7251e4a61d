"""Reading and writing at indices, and masking by position."""

from __future__ import annotations

import functools
from typing import Literal

from ferrule import ops
from ferrule.frontend import ConverterMap
from ferrule.ir import Dim, Value
from ferrule_oneflow.element_types import element_type
from ferrule_oneflow.scalars import scalar, scalar_for

converters = ConverterMap()


@converters.add("gather")
def gather(x: Value, indices: Value, *, axis: int) -> Value:
    return ops.gather(x, ops.wrap_index(indices, x.shape[axis], from_end=False), axis)


@converters.add("embedding", ignores=["padding_idx", "scale_grad_by_freq"])
def embedding(weight: Value, indices: Value) -> Value:
    return gather(weight, indices, axis=0)


@converters.add("gather_nd")
def gather_nd(x: Value, indices: Value) -> Value:
    return ops.gather_nd(x, indices)


@converters.add("dim_gather")
def dim_gather(x: Value, index: Value, *, dim: int) -> Value:
    return ops.gather_elements(x, index, dim)


def dim_scatter(
    combine: Literal["replace", "add"], x: Value, index: Value, source: Value, *, dim: int
) -> Value:
    for axis, size in enumerate(index.shape):
        source = ops.narrow(source, axis, 0, size)
    return ops.scatter_elements(x, index, source, dim, combine)


converters.add("dim_scatter_update")(functools.partial(dim_scatter, "replace"))
converters.add("dim_scatter_add")(functools.partial(dim_scatter, "add"))


@converters.add("dim_scatter_update_scalar")
def dim_scatter_scalar(x: Value, index: Value, *, dim: int, src_scalar: float) -> Value:
    updates = ops.full(index.shape, scalar(src_scalar, x.dtype), x.dtype)
    return ops.scatter_elements(x, index, updates, dim)


@converters.add("one_hot")
def one_hot(
    indices: Value,
    *,
    depth: Dim,
    dtype: int,
    floating_on_value: float,
    floating_off_value: float,
    integer_on_value: Dim,
    integer_off_value: Dim,
) -> Value:
    return ops.where(
        ops.one_hot(ops.wrap_index(indices, depth, from_end=False), depth),
        scalar_for(element_type(dtype), floating_on_value, integer_on_value),
        scalar_for(element_type(dtype), floating_off_value, integer_off_value),
    )


@converters.add("tril")
def tril(
    x: Value,
    *,
    diagonal: Dim,
    is_floating_fill_value: bool,
    floating_fill_value: float,
    integer_fill_value: Dim,
) -> Value:
    fill = scalar(floating_fill_value if is_floating_fill_value else integer_fill_value, x.dtype)
    return ops.where(ops.triangle(x.shape[-2], x.shape[-1], diagonal), x, fill)


@converters.add("triu")
def triu(x: Value, *, diagonal: Dim) -> Value:
    return ops.where(ops.triangle(x.shape[-2], x.shape[-1], diagonal, upper=True), x, 0)
