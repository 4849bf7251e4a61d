"""Pooling to a given size."""

from __future__ import annotations

from collections.abc import Sequence

from ferrule import ops
from ferrule.frontend import ConverterMap
from ferrule.ir import Dim, Value
from ferrule_pytorch.semantics.images import batched, batched_like

converters = ConverterMap()


@converters.add(
    *(f"aten::adaptive_avg_pool{axes}d" for axes in (1, 2, 3)),
    *(f"aten::_adaptive_avg_pool{axes}d" for axes in (2, 3)),
)
def adaptive_average_pool(x: Value, sizes: Sequence[Dim]) -> Value:
    if all(size == 1 for size in sizes):  # PyTorch then takes any rank
        return ops.mean(x, range(-len(sizes), 0), keepdims=True)
    return batched_like(ops.adaptive_average_pool(batched(x, len(sizes)), sizes), x)


@converters.add(*(f"aten::adaptive_max_pool{axes}d" for axes in (1, 2, 3)))
def adaptive_max_pool(x: Value, sizes: Sequence[Dim]) -> list[Value]:
    results = ops.adaptive_max_pool(batched(x, len(sizes)), sizes)
    return [batched_like(result, x) for result in results]
