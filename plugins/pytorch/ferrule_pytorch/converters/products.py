"""Matrix products, and the sums of products that come down to them."""

from __future__ import annotations

import string
from collections.abc import Sequence

from ferrule import ops
from ferrule.frontend import ConverterMap
from ferrule.ir import INT32, DType, Operand, Value
from ferrule_pytorch.semantics.promotion import converted

converters = ConverterMap()

converters.add("aten::matmul", "aten::mm", "aten::bmm", "aten::mv", "aten::dot")(ops.matmul)


@converters.add("aten::mm.dtype", "aten::bmm.dtype")
def matmul_as(a: Value, b: Value, dtype: DType) -> Value:
    return ops.matmul(ops.cast(a, dtype), ops.cast(b, dtype))


@converters.add("aten::_int_mm")
def integer_matmul(a: Value, b: Value) -> Value:
    return matmul_as(a, b, INT32)


@converters.add("aten::linear")
def linear(x: Value, weight: Value, bias: Value | None = None) -> Value:
    product = ops.matmul(x, ops.move_axis(weight, -1, 0))
    return product if bias is None else product + ops.cast(bias, product.dtype)


@converters.add("aten::addmm", "aten::addmv", "aten::baddbmm")
def add_product(x: Value, a: Value, b: Value, *, beta: Operand, alpha: Operand) -> Value:
    return _weighted_sum(x, ops.matmul(a, b), beta, alpha)


@converters.add("aten::addbmm")
def add_products(x: Value, a: Value, b: Value, *, beta: Operand, alpha: Operand) -> Value:
    return _weighted_sum(x, ops.einsum("bik,bkj->ij", a, b), beta, alpha)


def _weighted_sum(x: Value, product: Value, beta: Operand, alpha: Operand) -> Value:
    """With a `beta` of 0, `x` is not read, so a NaN in it does not spread."""

    def scaled(term: Value, factor: Operand) -> Value:
        wide = ops.widen(term)
        return wide if factor == 1 else wide * converted(factor, wide.dtype)

    total = scaled(product, alpha)
    return ops.cast(total if beta == 0 else total + scaled(x, beta), product.dtype)


@converters.add("aten::einsum", ignores=["path"])
def einsum(equation: str, operands: Sequence[Value]) -> Value:
    return ops.einsum(equation, *operands)


@converters.add("aten::_trilinear")
def trilinear(
    a: Value,
    b: Value,
    c: Value,
    a_lacks: Sequence[int],
    b_lacks: Sequence[int],
    c_lacks: Sequence[int],
    summed: Sequence[int],
    _unrolled_axis: int,
) -> Value:
    rank = a.rank + len(a_lacks)

    def subscripts(lacking: Sequence[int]) -> str:
        absent = ops.normalize_axes(lacking, rank)
        return "".join(string.ascii_letters[axis] for axis in range(rank) if axis not in absent)

    operands = ",".join(map(subscripts, (a_lacks, b_lacks, c_lacks)))
    return ops.einsum(f"{operands}->{subscripts(summed)}", a, b, c)
