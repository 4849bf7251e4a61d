"""Matrix products."""

from __future__ import annotations

from ferrule import ModelError, ops
from ferrule.frontend import ConverterMap
from ferrule.ir import FLOAT64, Kind, Value, dims, kind

converters = ConverterMap()


@converters.add("MatMul", since=1)
def matmul(a: Value, b: Value) -> Value:
    return ops.matmul(a, b)


@converters.add("Gemm", since=1, ignores=["broadcast"])
def gemm(
    a: Value,
    b: Value,
    c: Value | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    if b.rank != 2:
        raise ModelError(f"its second operand must be a matrix, not {b.type}")
    dtype = a.dtype
    if alpha != 1:  # a product that overflows a narrow type may fit once it is scaled
        a, b = ops.widen(a), ops.widen(b)
    left = ops.move_axis(a, -1, -2) if transA and a.rank > 1 else a
    result = _scaled(ops.matmul(left, ops.transpose(b, [1, 0]) if transB else b), alpha)
    if c is None or beta == 0:
        return ops.cast(result, dtype)
    bias = _scaled(c, beta)
    common = max(result.dtype, bias.dtype, key=lambda t: (kind(t) is Kind.FLOAT, t.itemsize))
    total = ops.cast(result, common) + ops.cast(bias, common)
    return ops.cast(ops.reshape(total, result.shape), dtype)  # the bias may not enlarge it


def _scaled(x: Value, factor: float) -> Value:
    """`x * factor`, in a wider type where its own cannot hold the factor or would round twice."""
    if factor == 1:
        return x
    if kind(x.dtype) is Kind.FLOAT:
        return ops.widen(x) * factor
    if not float(factor).is_integer():
        return ops.cast(x, FLOAT64) * factor
    return x * factor if factor >= 0 else -(x * -factor)


@converters.add("FC", since=1)
def fully_connected(
    x: Value, weight: Value, bias: Value, *, axis: int = 1, axis_w: int = 1
) -> Value:
    """Caffe2's dense layer, which merges the axes from `axis` and `axis_w` on."""
    axis, axis_w = ops.normalize_axis(axis, x.rank), ops.normalize_axis(axis_w, weight.rank)
    rows = ops.reshape(x, [*x.shape[:axis], dims.product(x.shape[axis:])])
    matrix = ops.reshape(weight, map(dims.product, (weight.shape[:axis_w], weight.shape[axis_w:])))
    return gemm(rows, matrix, bias, transB=1)
