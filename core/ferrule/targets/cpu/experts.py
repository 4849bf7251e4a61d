"""Products with matrices that are picked from a constant stack, as in a mixture of experts.

The kernel reads the chosen matrices where they are packed. Rows that choose alike are first put
into groups of one size, so that a long prompt multiplies many rows by each matrix that it reads.
"""

from __future__ import annotations

import dataclasses

from ferrule import ops
from ferrule.frozen import frozen
from ferrule.ir import FLOAT32, INT64, Dim, Graph, Node, Op, TensorType, Value, dims
from ferrule.ir.dtypes import is_half
from ferrule.ops.linalg.products import MatMul
from ferrule.ops.quantization.packed import PackedMatMul
from ferrule.ops.tensor.indexing import Gather
from ferrule.targets.expansion import expanded

_MOST_ROWS, _GROUPS_PER_EXPERT = 48, 3  # half a group is padding, for each expert


@frozen
class ChosenMatMul(MatMul):
    """`[G, M, K]` times those of `[E, K, N]` that the last operand names, which are in range."""

    def infer(self, *operands: TensorType) -> TensorType:
        x, weights, _ = operands
        return x.with_shape((*x.shape[:-1], weights.shape[-1]))

    def cost(self, *operands: TensorType) -> Dim:
        return operands[0].size * self.infer(*operands).shape[-1]


@frozen
class ChosenPackedMatMul(PackedMatMul):
    """Likewise."""

    def infer(self, *operands: TensorType) -> TensorType:
        x, codes, *_ = operands
        return x.with_shape((*x.shape[:-1], codes.shape[-2]))


def choice_of(product: Node) -> list[Value]:
    """The operand that chooses a product's matrices, if it has one."""
    return [product.inputs[-1]] * isinstance(product.op, (ChosenMatMul, ChosenPackedMatMul))


def with_experts_in_place(graph: Graph) -> Graph:
    """`graph` with no gathering of such matrices. It is copied first if it has any."""
    routes: dict[tuple[object, ...], _Route] = {}

    def restate(node: Node) -> Value:
        found = _choosing(node)
        assert found is not None
        op, stacks, indices = found
        x, (*batch, rows, columns) = node.inputs[0], node.output.shape
        count, depth, experts = dims.product(batch), x.shape[-1], stacks[0].shape[0]
        if (key := (indices, node.block, rows, *batch)) not in routes:
            flat = ops.reshape(ops.broadcast_to(indices, batch), [count])
            routes[key] = _route(ops.wrap_index(flat, experts), experts, rows)
        route = routes[key]
        x = ops.reshape(ops.broadcast_to(x, [*batch, rows, depth]), [count, rows, depth])
        grouped = [*route.experts.shape, route.size * rows, depth]
        x = ops.reshape(ops.gather(x, route.sources), grouped)
        y = ops.apply(op, x, *stacks, route.experts)
        return ops.gather(ops.reshape(y, [*route.sources.shape, rows, columns]), route.slots)

    return expanded(graph, lambda node: restate if _choosing(node) else None, fold=False)


def _choosing(node: Node) -> tuple[Op, list[Value], Value] | None:
    """The op that a node becomes, its stacks, and the indices that pick from them all."""
    if type(node.op) not in (MatMul, PackedMatMul) or not (first := node.inputs[1].producer):
        return None
    if first.op != Gather(0) or not (node.output.dtype == FLOAT32 or is_half(node.output.dtype)):
        return None
    indices, stacks = first.inputs[1], []
    for value in node.inputs[1:]:
        source = value.producer
        if source and source.op == Gather(0) and source.inputs[1] is indices:
            value = source.inputs[0]  # noqa: PLW2901
            if value.rank != 3 or value.shape[0] != first.inputs[0].shape[0]:
                return None
        elif value.rank > 2:
            return None
        if not value.is_constant or value.size == 0:
            return None
        stacks.append(value)
    if not isinstance(node.op, PackedMatMul):
        return ChosenMatMul(), stacks, indices
    op = ChosenPackedMatMul(**dataclasses.asdict(node.op))
    return (op, stacks, indices) if op.has_whole_words(node.inputs[0].shape[-1]) else None


@frozen
class _Route:
    """Each group's expert, the item in each place of each group, and each item's place."""

    size: Dim
    experts: Value
    sources: Value
    slots: Value


def _route(chosen: Value, experts: Dim, rows: Dim) -> _Route:
    """Places that are left over take the first item, and groups that are take the first expert."""
    (count,) = chosen.shape
    most = dims.maximum(_MOST_ROWS // dims.maximum(rows, 1), 1)
    size = dims.minimum(dims.maximum(count // (_GROUPS_PER_EXPERT * experts), 1), most)
    groups = dims.minimum(count, (count + (size - 1) * experts) // size)
    takes = ops.cast(ops.equal(ops.reshape(chosen, [count, 1]), ops.iota(experts)), INT64)
    needs = (ops.reduce("sum", takes, [0]) + ops.from_dims(size - 1)) // ops.from_dims(size)
    starts = (ops.cumulative("sum", needs, 0) - needs) * ops.from_dims(size)
    slots = ops.reduce("sum", takes * (starts + ops.cumulative("sum", takes, 0) - 1), [1])

    def placed(length: Dim, places: Value, items: Value) -> Value:
        return ops.scatter_elements(ops.full([length], 0, INT64), places, items, 0)

    return _Route(
        size,
        placed(groups, slots // ops.from_dims(size), chosen),
        placed(groups * size, slots, ops.iota(count)),
        slots,
    )
