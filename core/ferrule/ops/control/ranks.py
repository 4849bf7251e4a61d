"""Tensors whose rank is known only at run time.

No op computes on one. A graph asks for its rank and branches on that, and each branch sees it as a
tensor of one rank. `frontend/forks.py` builds those branches for a source's nodes.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

import numpy as np

from ferrule.errors import InputError, ModelError
from ferrule.frozen import frozen
from ferrule.ir import (
    INT64,
    MAX_RANK,
    UNKNOWN,
    Array,
    Block,
    Builder,
    Dim,
    Op,
    TensorType,
    Type,
    UnrankedType,
    Value,
    dims,
    register,
)
from ferrule.ir.copying import inline
from ferrule.ir.types import cases_of
from ferrule.ops.basic.common import apply
from ferrule.ops.basic.literals import from_dims, to_dim
from ferrule.ops.basic.movement import Reshape
from ferrule.ops.control.flow import If


def _cases(type_: Type) -> tuple[TensorType, ...]:
    if not (cases := cases_of(type_)):
        raise ModelError(f"expected a tensor, not a {type_}")
    return cases


@register
@frozen
class Rank(Op):
    """The number of a tensor's dimensions, as an int64."""

    name = "rank"

    def infer(self, x: Type) -> TensorType:
        _cases(x)
        return TensorType(INT64, ())

    def reference(self, x: Array) -> Array:
        return np.array(x.ndim, INT64)


@register
@frozen
class AsRank(Op):
    """The same tensor, which must have this rank."""

    name = "as_rank"
    rank: int

    def infer(self, x: Type) -> TensorType:
        cases = _cases(x)
        if self.rank > MAX_RANK:
            raise ModelError(f"no tensor has rank {self.rank}")
        impossible = cases[0].with_shape([UNKNOWN] * self.rank)
        return next((case for case in cases if case.rank == self.rank), impossible)

    def reference(self, x: Array) -> Array:
        if x.ndim != self.rank:
            raise InputError(f"expected a tensor of rank {self.rank}, not {x.ndim}")
        return x


def rank_of(x: Value) -> Dim:
    """A tensor's rank: an int, an expression if sizes decide it, or else a new symbol."""
    known = _rank_by_sizes(x)
    return to_dim(apply(Rank(), x), signed=False) if known is None else known


def _rank_by_sizes(x: Value) -> Dim | None:
    if not isinstance(x.type, UnrankedType):
        return x.rank
    node = x.producer
    if node is None or not isinstance(node.op, If) or node.inputs[0].contents is None:
        return None
    ranks = []
    for region in node.regions:
        rank = _rank_by_sizes(region.results[node.outputs.index(x)])
        if rank is None or dims.symbols_in([rank]) & region.local_symbols():
            return None
        ranks.append(rank)
    return dims.select(node.inputs[0].contents.item(), *ranks)


def as_rank(x: Value, rank: int) -> Value:
    """`x`, where it is known to have this rank.

    If only one branch of an `if` gives that rank, and that one merely reshapes, the result is
    those reshapes. So a squeeze that may or may not happen still costs no copy.
    """
    if isinstance(x.type, TensorType) and x.rank == rank:
        return x
    if (node := x.producer) is not None and isinstance(node.op, If):
        index = node.outputs.index(x)
        regions = [item for item in node.regions if rank in _ranks(item.results[index])]
        if len(regions) == 1 and all(isinstance(n.op, (If, Reshape)) for n in regions[0].walk()):
            return as_rank(inline(regions[0], [])[index], rank)
    return apply(AsRank(rank), x)


def _ranks(x: Value) -> list[int]:
    return [case.rank for case in _cases(x.type)]


def switch(key: Dim, regions: Sequence[tuple[int, Block]]) -> list[Value]:
    """The results of the region whose number is `key`, of two or more in ascending order."""
    builder, middle = Builder.current(), len(regions) // 2
    branches = [
        half[0][1] if len(half) == 1 else builder.region([], functools.partial(switch, key, half))
        for half in (regions[:middle], regions[middle:])
    ]
    return list(builder.emit(If(), [from_dims(key) < regions[middle][0]], branches))


def by_cases(key: Dim, numbers: Sequence[int], case: Callable[[int], Value]) -> Value:
    """`case(key)`, for a `key` that is among the ascending `numbers`."""
    if len(numbers) == 1:
        return case(numbers[0])
    region = Builder.current().region
    return switch(key, [(n, region([], lambda n=n: [case(n)])) for n in numbers])[0]


def for_each_rank(x: Value, function: Callable[[Value], Value]) -> Value:
    """`function(x)`, for a function that needs the rank of a tensor whose rank may vary."""
    if not isinstance(x.type, UnrankedType):
        return function(x)
    return by_cases(rank_of(x), _ranks(x), lambda rank: function(as_rank(x, rank)))
