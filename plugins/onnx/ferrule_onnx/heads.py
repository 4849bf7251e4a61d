"""Attention over `[batch, heads, length, width]`, where query heads may share a key head."""

from __future__ import annotations

from ferrule import ModelError, ops
from ferrule.ir import Dim, Value, dims, require


def split_heads(x: Value, heads: Dim | None) -> Value:
    """`[batch, length, heads * width]` as `[batch, heads, length, width]`; that stays as it is."""
    if x.rank == 4:
        return x
    if x.rank != 3 or heads is None or dims.less(heads, 1) == 1:
        raise ModelError(f"cannot split {x.type} into {heads or 'an unstated number of'} heads")
    batch, length, hidden = x.shape
    return ops.move_axis(ops.reshape(x, [batch, length, heads, hidden // heads]), 2, 1)


def merge_heads(x: Value) -> Value:
    """The inverse of `split_heads`."""
    batch, heads, length, width = x.shape
    return ops.reshape(ops.move_axis(x, 1, 2), [batch, length, heads * width])


def scaled(query: Value, scale: float | None) -> tuple[Value, float]:
    """A query and a factor for its scores. The default for a free width goes into the query."""
    width = query.shape[-1]
    if scale is not None:
        return query, scale
    if isinstance(width, int):
        return query, max(width, 1) ** -0.5
    wide = ops.widen(query)
    return ops.cast(wide / ops.sqrt(ops.as_value(width, wide.dtype)), query.dtype), 1.0


def rotated(x: Value, heads: Dim | None, cos: Value, sin: Value, *, interleaved: int) -> Value:
    """Rotary embedding of `x`, which may be packed, by tables of `[batch, length, pairs]`."""
    tables = (ops.unsqueeze(table, [-3]) for table in (cos, sin))
    result = ops.rotary(split_heads(x, heads), *tables, interleaved=bool(interleaved))
    return ops.reshape(merge_heads(result), x.shape) if x.rank == 3 else result


def grouped_matmul(a: Value, b: Value) -> Value:
    """The product for each head of `a` with the head of `b` that it shares with its neighbours."""
    product = ops.matmul(_grouped(a, b.shape[1]), _shared(b))
    return ops.reshape(product, [*a.shape[:3], b.shape[3]])


def _grouped(x: Value, groups: Dim) -> Value:
    batch, heads, *matrix = x.shape
    divides = dims.all_of(dims.less(0, groups), dims.equal(heads // groups * groups, heads))
    require(divides, "{} query heads cannot share {} key heads", heads, groups)
    return ops.reshape(x, [batch, groups, heads // groups, *matrix])


def _shared(x: Value) -> Value:
    return ops.unsqueeze(x, [2])
