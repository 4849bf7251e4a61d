"""Matrix products."""

from __future__ import annotations

from ferrule import ops
from ferrule.frontend import ConverterMap
from ferrule.ir import Value

converters = ConverterMap()


@converters.add("matmul", "batch_matmul", "broadcast_matmul")
def matmul(a: Value, b: Value, *, transpose_a: bool, transpose_b: bool, alpha: float) -> Value:
    product = ops.matmul(
        ops.move_axis(a, -1, -2) if transpose_a else a,
        ops.move_axis(b, -1, -2) if transpose_b else b,
    )
    return product if alpha == 1 else product * alpha


@converters.add("dot", "matrix_vector_product", "vector_matrix_product")
def vector_product(a: Value, b: Value) -> Value:
    return ops.matmul(a, b)
