"""Linear algebra beyond the plain matrix product."""

from __future__ import annotations

from ferrule import ModelError, ops
from ferrule.frontend import ConverterMap
from ferrule.ir import Value

converters = ConverterMap()


@converters.add("Einsum", since=12)
def einsum(*operands: Value, equation: str) -> Value:
    return ops.einsum(equation, *operands)


@converters.add("Det", since=11)
def det(x: Value) -> Value:
    return ops.determinant(x)


@converters.add("com.microsoft::Inverse")
def inverse(x: Value) -> Value:
    places = ops.iota(x.shape[-1])
    identity = ops.cast(ops.equal(ops.unsqueeze(places, [1]), places), x.dtype)
    return ops.solve(x, ops.broadcast_to(identity, x.shape))[0]


@converters.add("GroupedMatMul", since=29)
def grouped_matmul(
    x: Value, weights: Value, group_indices: Value, bias: Value | None = None, *, transB: int = 0
) -> Value:
    if (x.rank, weights.rank, group_indices.rank) != (2, 3, 2):
        raise ModelError("the input, the weights and the indices must have 2, 3 and 2 axes")
    matrices = ops.move_axis(weights, 1, 2) if transB else weights
    (tokens, selections), (groups, _, width) = group_indices.shape, matrices.shape
    chosen = ops.reshape(ops.wrap_index(group_indices, groups), [tokens * selections])
    x = ops.reshape(x, [tokens, x.shape[1]])

    # One product for each group, over the rows that chose it: no weights are copied per token.
    def multiply(group: Value, products: Value) -> list[Value]:
        places = ops.flat_nonzero(ops.equal(chosen, group))
        rows = ops.gather(x, places // ops.maximum(ops.from_dims(selections), 1))
        return [ops.sequence_insert(products, ops.matmul(rows, ops.gather(matrices, group)))]

    (products,) = ops.for_loop(groups, [ops.sequence([ops.full([0, width], 0, x.dtype)])], multiply)
    _, order = ops.top_k(chosen, chosen.size, largest=False)
    _, places = ops.top_k(order, chosen.size, largest=False)
    result = ops.gather(ops.sequence_concat(products, 0), ops.reshape(places, group_indices.shape))
    return result if bias is None else result + ops.gather(bias, group_indices)
