"""Named rewrites, and the sweep that applies them.

This module's logger reports, at level DEBUG, each rewrite that fires and why a match is declined.
"""

from __future__ import annotations

import functools
import importlib
import inspect
import itertools
import operator
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import TypeVar

from ferrule.errors import ModelError
from ferrule.frozen import frozen
from ferrule.ir import Block, Builder, Graph, Node, Op, Origin, Value
from ferrule.passes.dead_code import replace
from ferrule.passes.folding import Folder, widens_weights
from ferrule.passes.patterns import Head, Match, Outline, Pattern, matches, outline_of

_F = TypeVar("_F", bound=Callable[..., Value])

MAX_ORIGINS = 8
_MAX_GENERATIONS = 8
"""How often a replacement may be replaced in turn. It ends a sweep even if rewrites cycle."""


class DeclinedError(Exception):
    """A match is not to be rewritten, for the reason given."""


def guard(condition: object, otherwise: str) -> None:
    """Decline the match unless `condition` holds. What was built for it is taken back."""
    if not condition:
        raise DeclinedError(otherwise)


@frozen
class Rewrite:
    """A pattern, and the function that builds what replaces its root."""

    name: str
    pattern: Pattern
    function: Callable[..., Value]

    @functools.cached_property
    def _parameters(self) -> frozenset[str]:
        return frozenset(inspect.signature(self.function).parameters)

    def build(self, root: Value, match: Match) -> Value:
        """The replacement, in the current builder."""
        values = {"root": root, **match.values}
        result = self.function(**{name: values[name] for name in self._parameters & values.keys()})
        guard(result is not root, "it changes nothing")
        guard(result.type == root.type, "the replacement has another type")
        return result


class Rewrites:
    """Rewrites in the order that they are tried.

        @rewrites.add(node("negative", node("negative", capture("x"), shared=True)))
        def double_negation(x: Value) -> Value:
            return x

    The function's name is the rewrite's. It takes the values that it wants by their names in the
    pattern, and the matched result as `root`. It builds with `ops`, and declines with `guard`.
    """

    def __init__(self) -> None:
        self._rewrites: list[Rewrite] = []

    def add(self, pattern: Pattern) -> Callable[[_F], _F]:
        """Register a function for the matches of `pattern`."""

        def register(function: _F) -> _F:
            self._rewrites.append(Rewrite(function.__name__, pattern, function))
            return function

        return register

    def __iter__(self) -> Iterator[Rewrite]:
        return iter(self._rewrites)


@frozen
class Family:
    """The `Rewrites` of a module, which is imported only for a graph that it may change.

    Attributes:
        needs: The mnemonics of some ops. Whatever it rewrites must be, or come after, one of them.
    """

    module: str
    attribute: str
    needs: frozenset[str]

    def __iter__(self) -> Iterator[Rewrite]:
        yield from getattr(importlib.import_module(self.module), self.attribute)


class _Candidates:
    """The rewrites to try on each node of a sweep, in their given order."""

    def __init__(self, entries: Iterable[Rewrite | Family], disabled: Collection[str]) -> None:
        self._disabled = disabled
        self._waiting: dict[int, Family] = {}
        self._by_head: dict[Head | None, list[tuple[int, Rewrite]]] = {}
        self._known: dict[Outline, list[tuple[Rewrite, Pattern]]] = {}
        for place, entry in enumerate(entries):
            if isinstance(entry, Family):
                self._waiting[place] = entry
            else:
                self._add(place, [entry])

    def __call__(self, node: Node) -> list[tuple[Rewrite, Pattern]]:
        if (outline := outline_of(node)) not in self._known:
            for place in [at for at, x in self._waiting.items() if node.op.mnemonic in x.needs]:
                self._add(place, self._waiting.pop(place))
            ranked = sorted(self._by_head.get(outline[0], ()), key=operator.itemgetter(0))
            pairs = ((rewrite, rewrite.pattern.narrowed(outline)) for _, rewrite in ranked)
            self._known[outline] = [(rewrite, pattern) for rewrite, pattern in pairs if pattern]
        return self._known[outline]

    def _add(self, place: int, rewrites: Iterable[Rewrite]) -> None:
        for rewrite in rewrites:
            for head in rewrite.pattern.heads() if rewrite.name not in self._disabled else ():
                self._by_head.setdefault(head, []).append((place, rewrite))
        self._known.clear()


def sweep(
    graph: Graph,
    rewrites: Iterable[Rewrite | Family],
    *,
    fold: bool = True,
    disabled: Collection[str] = (),
) -> None:
    """Visit each node after its operands' producers, and rewrite it and then its replacement."""
    candidates, folder = _Candidates(rewrites, disabled), Folder(graph)
    for original in graph.body.walk():
        waiting = [(original, 0)]
        while waiting:
            node, generation = waiting.pop()
            if node.block is None or (fold and not widens_weights(node) and folder.fold(node)):
                continue
            if generation < _MAX_GENERATIONS:
                built = _rewrite(graph, node, candidates(node))
                waiting += ((new, generation + 1) for new in reversed(built))


def _rewrite(graph: Graph, node: Node, rewrites: Iterable[tuple[Rewrite, Pattern]]) -> list[Node]:
    """Apply the first rewrite that accepts `node`, and return the nodes that it built."""
    for rewrite, pattern in rewrites:
        for match in matches(pattern, node.output):
            try:
                guard(match.is_self_contained(), "a value inside it is read elsewhere")
                built = _apply(graph, rewrite, node, match)
            except (DeclinedError, ModelError) as reason:
                _log(rewrite, node, "declines", f": {reason}")
            else:
                _log(rewrite, node, "replaces")
                return built
    return []


def _apply(graph: Graph, rewrite: Rewrite, root: Node, match: Match) -> list[Node]:
    with _Draft(graph, root) as draft:
        result = rewrite.build(root.output, match)
    main = [node for node, pattern in match.nodes if pattern.main]
    origins = _origins([*main, *replace(root, (result,))])
    for node in draft.nodes:
        node.origins = origins
    return draft.nodes


def _origins(nodes: Iterable[Node]) -> tuple[Origin, ...]:
    distinct = dict.fromkeys(origin for node in nodes for origin in node.origins)
    return tuple(itertools.islice(distinct, MAX_ORIGINS))


def _log(rewrite: Rewrite, node: Node, verb: str, detail: str = "") -> None:
    if logging := sys.modules.get("logging"):  # it is slow to import, and until then none listens
        where = next(iter(node.origins), node)
        logging.getLogger(__name__).debug("%s %s %s%s", rewrite.name, verb, where, detail)


class _Draft(Builder):
    """A builder that remembers its nodes, and takes them and their checks back on an exception."""

    def __init__(self, graph: Graph, before: Node) -> None:
        super().__init__(graph, before)
        self.nodes: list[Node] = []
        self._check_count = len(self.block.checks)

    def emit(
        self, op: Op, inputs: Sequence[Value], regions: Sequence[Block] = ()
    ) -> tuple[Value, ...]:
        results = super().emit(op, inputs, regions)
        self.nodes += {value.producer for value in results if value.producer is not None}
        return results

    def __enter__(self) -> _Draft:
        super().__enter__()
        return self

    def __exit__(self, *exception: object) -> None:
        super().__exit__()
        if any(exception):
            for node in self.nodes:
                node.remove()
            while len(self.block.checks) > self._check_count:
                self.block.checks.popitem()
