"""The rule for lookups in a table that a product has packed, so that it is held once."""

from __future__ import annotations

from ferrule.ir import FLOAT32, Node, Value
from ferrule.ops.linalg.products import MatMul
from ferrule.ops.tensor.indexing import Gather
from ferrule.targets.cpu import quantized
from ferrule.targets.cpu.context import CpuLowering
from ferrule.targets.cpu.precision import NarrowWeights, has_packed_weights
from ferrule.targets.fusion import Group
from ferrule.targets.views import View
from ferrule.targets.weight_layout import WeightLayout


def product_with_table(lookup: Node, narrow: NarrowWeights) -> Node | None:
    """One that has a lookup's table as its weights or scales, with a column for each entry."""
    table = lookup.inputs[0]
    if not isinstance(lookup.op, Gather) or not table.is_constant or table.rank != 2:
        return None
    weights = narrow.standing_for(table)

    def packs_rows(user: Node) -> bool:
        return quantized.has_kernel(user) and quantized.is_packed_as_it_is(user, table)

    def packs_columns(user: Node) -> bool:
        return type(user.op) is MatMul and user.inputs[1] is weights and has_packed_weights(user)

    if lookup.op.axis == 0:
        return next(filter(packs_rows, table.users), None)
    return next(filter(packs_columns, weights.users), None) if weights.dtype == FLOAT32 else None


def gather(cpu: CpuLowering, op: Gather, group: Group) -> View:
    """Each entry comes out dense, in the type that the product holds it in."""
    (table, indices), narrow = group.last.inputs, cpu.precision.weights
    product = product_with_table(group.last, narrow)
    assert product is not None
    held, size = table, table.shape[1 - op.axis]
    room = size
    if op.axis == 1:
        held = narrow.compact(product, product.inputs[1])
        weights = cpu.constants.weights(held, WeightLayout.reshaping((1, *table.shape)))
    elif table is product.inputs[1]:
        weights, room = cpu.constants.words(table), size + -size % quantized.WORD_BYTES
    else:
        held, weights = quantized.by_blocks(cpu, product, table)
    entries = cpu.allocate(held.dtype, (*indices.shape, room))
    cpu.call("gather_columns", [entries], [cpu.dense(cpu.view(indices))], weights=weights)
    return _as_result(cpu, entries.slice(indices.rank, 0, size), table, op.axis)


def _as_result(cpu: CpuLowering, entries: View, table: Value, axis: int) -> View:
    entries = entries if entries.dtype == table.dtype else cpu.cast(entries, table.dtype)
    return entries.transpose([entries.rank - 1, *range(entries.rank - 1)]) if axis else entries
