"""Importing the nodes that read tensors whose ranks vary.

A converter needs its operands' ranks. So where one varies the graph *forks*: the node is imported
once for each rank, into the branches of a switch. The nodes that read its results follow it there,
and the branches join again as soon as they agree on what later nodes read. A case in which a node
is invalid becomes a check, and a fork with one case left needs no branch at all.
"""

from __future__ import annotations

import itertools
import math
from collections import ChainMap, deque
from collections.abc import Callable, Iterable, Mapping, Sequence

from ferrule.errors import FerruleError, UnsupportedError, quoted
from ferrule.frontend.source import SourceNode
from ferrule.frozen import frozen
from ferrule.ir import MAX_RANK, Builder, Dim, TensorType, UnrankedType, Value, dims, require
from ferrule.ir.types import cases_of
from ferrule.limits import MAX_RANK_CASES
from ferrule.ops.control.ranks import as_rank, rank_of, switch

Scope = ChainMap[str, Value]

_MAX_CASES_TO_EXTEND = 64
"""A fork takes in one more tensor only up to here, since all its nodes are imported again."""


def is_unranked(value: Value | None) -> bool:
    """Whether a value is a tensor whose rank varies."""
    return value is not None and isinstance(value.type, UnrankedType)


@frozen
class _Case:
    ranks: tuple[int, ...]
    builder: Builder
    scope: Scope


class _Fork:
    """An open branch for each combination of some tensors' ranks that is valid so far.

    Attributes:
        nodes: What has been imported into each.
        results: The names of those nodes' outputs.
    """

    def __init__(self, names: Sequence[str], scope: Scope) -> None:
        self.names, self._scope = names, scope
        self.nodes: list[SourceNode] = []
        self.results: dict[str, None] = {}
        values = [scope[name] for name in names]
        ranks = list(map(rank_of, values))
        self._key = _key(ranks)
        self.cases = []
        for chosen in itertools.product(*([c.rank for c in cases_of(x.type)] for x in values)):
            if _may_be(ranks, chosen):
                with Builder.current().branch() as builder:
                    ranked = dict(zip(names, map(as_rank, values, chosen), strict=True))
                self.cases.append(_Case(chosen, builder, scope.new_child(ranked)))

    def add(self, node: SourceNode, convert: Callable[[SourceNode, Scope], None]) -> None:
        """Import a node in every case. If it is invalid in all, that is its error."""
        self.nodes.append(node)
        self.results |= dict.fromkeys(filter(None, node.outputs))
        for case in list(self.cases):
            try:
                with case.builder:
                    convert(node, case.scope)
            except FerruleError as error:
                if len(self.cases) == 1:
                    raise
                self._rule_out(case, error)

    def _rule_out(self, case: _Case, error: FerruleError) -> None:
        pairs = zip(self.names, case.ranks, strict=True)
        ranks = " and ".join(f"{quoted(name)} has rank {rank}" for name, rank in pairs)
        message = f"{ranks}, which the model cannot take: {error}"
        escaped = message.replace("{", "{{").replace("}", "}}")
        require(dims.not_equal(self._key, _key(case.ranks)), escaped)
        case.builder.block.discard()
        self.cases.remove(case)

    def values(self, name: str) -> list[Value]:
        """A tensor in each case."""
        return [case.scope[name] for case in self.cases]

    def join(self, names: Sequence[str]) -> None:
        """Build the switch, and give these results to the scope around it."""
        for case in self.cases:
            case.builder.block.results = tuple(case.scope[name] for name in names)
        regions = [(dims.bounds(_key(case.ranks))[0], case.builder.block) for case in self.cases]
        with Builder.current().origins(self.nodes[0].origin):
            for name, value in zip(names, switch(self._key, regions), strict=True):
                self._scope[name], value.name = value, name

    def abandon(self) -> None:
        """Drop the branches. If only one case can arise, the scope learns its ranks."""
        for case in self.cases:
            case.builder.block.discard()
        if len(self.cases) == 1:
            for name, rank in zip(self.names, self.cases[0].ranks, strict=True):
                self._scope[name] = as_rank(self._scope[name], rank)


def import_with_forks(
    nodes: Sequence[SourceNode],
    outputs: Iterable[str],
    scope: Scope,
    needs: Callable[[SourceNode], Sequence[str]],
    convert: Callable[[SourceNode, Scope], None],
) -> None:
    """`convert` each node in turn. `needs` gives what one reads, through its subgraphs too."""
    places = {node: place for place, node in enumerate(nodes)}
    last_read = {name: place for node, place in places.items() for name in needs(node)}
    last_read |= dict.fromkeys(outputs, len(nodes))
    waiting, fork = deque(nodes), None

    def read_from(place: int, names: Iterable[str]) -> list[str]:
        return [name for name in names if last_read.get(name, -1) >= place]

    while waiting:
        node = waiting[0]
        unranked = [name for name in dict.fromkeys(node.reads()) if is_unranked(scope.get(name))]
        if fork is None and unranked:
            fork = _open(node, unranked, scope)
        elif fork is None or not (unranked or any(name in fork.results for name in needs(node))):
            convert(waiting.popleft(), scope)
        elif _varies_within(fork, node) or not set(unranked) <= set(fork.names):
            names = list(dict.fromkeys([*fork.names, *unranked]))
            if _extends(fork, node, needs(node)) and _count(names, scope) <= _MAX_CASES_TO_EXTEND:
                fork.abandon()
                waiting.extendleft(reversed(fork.nodes))
                fork = _Fork(names, scope)
            else:
                fork.join(read_from(places[node], fork.results))
                fork = None
        else:
            fork.add(waiting.popleft(), convert)
            live = read_from(places[node] + 1, fork.results)
            if len(fork.cases) == 1:
                fork.abandon()
                waiting.extendleft(reversed(fork.nodes))
                fork = None
            elif all(_agree(fork.values(name)) for name in live):
                fork.join(live)
                fork = None
    if fork is not None:
        fork.join(read_from(len(nodes), fork.results))


def _open(node: SourceNode, names: Sequence[str], scope: Scope) -> _Fork:
    if _count(names, scope) > MAX_RANK_CASES:
        raise UnsupportedError(
            f"{node.origin}: the ranks of {', '.join(map(quoted, names))} all vary, which makes "
            f"over {MAX_RANK_CASES} cases; give the model's inputs their ranks with `shapes`"
        )
    return _Fork(names, scope)


def _count(names: Iterable[str], scope: Mapping[str, Value]) -> int:
    return math.prod(len(cases_of(scope[name].type)) for name in names)


def _varies_within(fork: _Fork, node: SourceNode) -> bool:
    """Whether a node reads a result whose rank varies even within one case."""
    return any(any(map(is_unranked, fork.values(x))) for x in node.reads() if x in fork.results)


def _extends(fork: _Fork, node: SourceNode, needed: Iterable[str]) -> bool:
    """Whether a node combines a fork's results with tensors from outside whose ranks vary."""
    return not _varies_within(fork, node) and any(name in fork.results for name in needed)


def _key(ranks: Sequence[Dim]) -> Dim:
    """One number for several ranks, which ascends as they do."""
    key: Dim = 0
    for rank in ranks:
        key = key * (MAX_RANK + 1) + rank
    return key


def _may_be(ranks: Sequence[Dim], chosen: Sequence[int]) -> bool:
    """Two tensors that are squeezed along the same sizes change their ranks together."""
    pairs = itertools.combinations(zip(ranks, chosen, strict=True), 2)
    return all(dims.equal(a - b, x - y) != 0 for (a, x), (b, y) in pairs)


def _agree(values: Sequence[Value]) -> bool:
    """Whether later nodes lose nothing that they may need if they get these as one value."""
    types = [value.type for value in values if isinstance(value.type, TensorType)]
    if any(value.is_literal for value in values) or len({item.rank for item in types}) > 1:
        return False
    columns = zip(*(item.shape for item in types), strict=True)
    return all(len({size for size in sizes if isinstance(size, int)}) <= 1 for sizes in columns)
