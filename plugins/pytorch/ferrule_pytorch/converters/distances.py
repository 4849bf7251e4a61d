"""Vector norms, and the distances that they measure."""

from __future__ import annotations

import math

from ferrule import ops
from ferrule.frontend import Context, ConverterMap
from ferrule.ir import DType, Kind, Value, dims, kind, require
from ferrule_pytorch.semantics.promotion import common_type, result_type
from ferrule_pytorch.semantics.reducing import Axes, reduced_axes, reduced_count

converters = ConverterMap()


def _norm(x: Value, order: float, dim: Axes, keepdim: bool = False) -> Value:
    """The norm in the widened type."""
    axes = reduced_axes(x, dim)
    x = ops.magnitude(x) if kind(x.dtype) is Kind.COMPLEX else ops.widen(x)

    def total(terms: Value) -> Value:
        return ops.reduce("sum", terms, axes, keepdims=keepdim)

    if order == math.inf:
        return ops.relu(ops.reduce("max", abs(x), axes, keepdims=keepdim))  # 0 for no elements
    if order == -math.inf:
        return ops.reduce("min", abs(x), axes, keepdims=keepdim)
    if order == 0:
        return total(ops.cast(ops.not_equal(x, 0), x.dtype))
    if order == 1:
        return total(abs(x))
    if order == 2:
        return ops.sqrt(total(x * x))
    return total(abs(x) ** order) ** (1 / order)


@converters.add("aten::linalg_vector_norm", "aten::norm.Scalar", "aten::norm.ScalarOpt_dim")
@converters.add("aten::norm.ScalarOpt_dtype", "aten::norm.ScalarOpt_dim_dtype")
def vector_norm(
    x: Value,
    order: float = 2,
    dim: Axes = None,
    keepdim: bool = False,
    *,
    dtype: DType | None = None,
    context: Context,
) -> Value:
    order = 2 if order is None else order
    if order < 0 or order == math.inf:
        message = f"an empty axis of shape {{}} has no norm of order {order}"
        require(dims.less(0, reduced_count(x, dim)), message, x.shape)
    x = x if dtype is None else ops.cast(x, dtype)
    return ops.cast(_norm(x, order, dim, keepdim), result_type(context))


@converters.add("aten::dist")
def dist(a: Value, b: Value, order: float, *, context: Context) -> Value:
    dtype = common_type(a, b)
    return vector_norm(ops.cast(a, dtype) - ops.cast(b, dtype), order, context=context)


@converters.add("aten::_cdist_forward")
def cdist(a: Value, b: Value, order: float, _mode: int | None = None) -> Value:
    """The mode only permits a less exact formula."""
    differences = ops.unsqueeze(ops.widen(a), [-2]) - ops.unsqueeze(ops.widen(b), [-3])
    return ops.cast(_norm(differences, order, -1), a.dtype)


@converters.add("aten::_pdist_forward")
def pdist(x: Value, order: float) -> Value:
    """The upper triangle of the distances among the rows, packed row by row."""
    count = x.shape[0]
    pairs = count * dims.maximum(count - 1, 0) // 2
    row, column = ops.positions((count, count), 0), ops.positions((count, count), 1)
    packed = row * (2 * count - 3 - row) // 2 + column - 1
    places = ops.reshape(ops.where(row < column, packed, pairs), [count * count])  # or a spare one
    distances = ops.reshape(cdist(x, x, order), places.shape)
    result = ops.scatter_elements(ops.full([pairs + 1], 0, x.dtype), places, distances, 0)
    return ops.narrow(result, 0, 0, pairs)


@converters.add("aten::renorm")
def renorm(x: Value, order: float, dim: int, limit: float) -> Value:
    kept = ops.normalize_axis(dim, x.rank)
    norms = _norm(x, order, [axis for axis in range(x.rank) if axis != kept], keepdim=True)
    return ops.cast(ops.widen(x) * ops.where(norms > limit, limit / (norms + 1e-7), 1), x.dtype)
