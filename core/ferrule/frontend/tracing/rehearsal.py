"""Whether what a model's Python keeps from one call changes the results of the next.

A trace shows one call. If that call wrote nothing, every call is like it. Otherwise the frontend
traces several calls in a row. Whatever still changes after the first is made `Unknown`, until
nothing else does: from then on each call starts as the last one did. If all these calls compute the
same from their own inputs, so will every later one, and what the model keeps is a memo or a record.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

from ferrule.errors import UnsupportedError, quoted
from ferrule.frontend.source import SourceGraph
from ferrule.frontend.tracing.digests import digests
from ferrule.frontend.tracing.framework import Framework
from ferrule.frontend.tracing.snapshot import Snapshot
from ferrule.frontend.tracing.unknown import Unknown
from ferrule.frontend.tracing.watch import Watch
from ferrule.frontend.trees import Trees

_T = TypeVar("_T")

_MAX_CALLS = 8


class KeptStateError(UnsupportedError):
    """A model's results may depend on what it kept from an earlier call.

    Attributes:
        paths: Where it keeps that.
    """

    paths: Sequence[str] = ()


class Rehearsal:
    """Some calls of a model within one trace, each starting from what the last has left.

    Attributes:
        undo: Puts the model back as it was, when it is closed.
        needed: The paths of the unknowns whose values a call has asked for.
        unknown: The paths of the places that have been made unknown.
        changed: The paths of what the calls of `call` have written to.
    """

    def __init__(self, model: object, framework: Framework) -> None:
        self._model, self._framework = model, framework
        self._watches: list[Watch] = []
        self.undo = contextlib.ExitStack()
        self.needed: list[str] = []
        self.unknown: set[str] = set()
        self.changed: list[str] = []

    def watch(self) -> Watch:
        """A watch for the next call."""
        self._watches.append(watch := Watch(self._model, self._framework, self.needed))
        self.undo.callback(watch.snapshot.restore)
        return watch

    @contextlib.contextmanager
    def refusing_state(self) -> Iterator[None]:
        """Refuse the model if it asks for an unknown's value, even if it catches the error.

        A framework's native code may just fail on an unknown, so an error is put down to those.
        """
        try:
            yield
        except UnsupportedError:
            if not self.needed:
                raise
        except Exception as error:
            if paths := self.needed or [*sorted(self.unknown), *self._used_streams()]:
                raise self.refusal_of(paths) from error
            raise
        if self.needed:
            raise self.refusal_of(self.needed)

    def settle(self, call: Callable[[], Iterable[int]]) -> None:
        """Repeat a watched call, making unknown what it changes, until it changes nothing else.

        `call` gives the ids of the objects that it has changed in ways that no snapshot sees.
        """
        for _ in range(_MAX_CALLS):
            known, written = len(self.unknown), list(call())
            self.unknown |= self._watches[-1].snapshot.widen(self.needed, written)
            if len(self.unknown) == known:
                return
        raise self.refusal_of(sorted(self.unknown))

    def call(self, function: Callable[[], _T]) -> _T:
        """Make a call under a watch. It may not swallow an error of the framework's."""
        (before := Snapshot(self._framework)).add(self._model)
        watch = self.watch()
        with (
            self.refusing_state(),
            watch.running(has_own_code=bool(before.functions), is_traced=True),
        ):
            result = function()
            for leaf in Trees().leaves(result):
                if isinstance(leaf, Unknown):
                    leaf.demand()
        watch.refuse_swallowed_errors()
        self.changed += watch.snapshot.changes()
        return result

    def perform(self, function: Callable[[], _T], other: Callable[[], object]) -> list[_T]:
        """The results of `function` as the first call, after an `other` call, and as any later."""
        with self.undo:
            results = [self.call(function)]
        self.call(other)
        results.append(self.call(function))

        def again() -> Iterable[int]:
            results.append(self.call(function))
            return ()

        with self.refusing_state():
            self.settle(again)
        return results

    def judge(self, graph: SourceGraph, results: Sequence[object]) -> None:
        """Refuse the model unless the results of `perform` agree.

        Args:
            graph: The trace, whose outputs are the tensors of one result after those of another.
            results: What else there is to each result.
        """
        found = digests(graph, {name: name.encode() for name in graph.inputs}, graph.constants)
        count = len(found) // len(results)
        if found != found[:count] * len(results) or len(set(map(repr, results))) > 1:
            raise self.refusal_of(self.changed)

    def refusal_of(self, paths: Sequence[str]) -> KeptStateError:
        """The `refusal` for what these calls have kept. No frontend carries an iterator."""
        can_carry = self._framework.carries_state and set(paths).isdisjoint(self._used_streams())
        return self.refusal(paths, can_carry=can_carry)

    @staticmethod
    def refusal(paths: Iterable[str], *, can_carry: bool = False) -> KeptStateError:
        """The error for a model that has state in these places. `can_carry` advises the option."""
        paths = list(dict.fromkeys(paths))
        advice = (
            'Pass state="auto" and call the model through a session, or take'
            if can_carry
            else "Ferrule cannot carry this state, so take"
        )
        error = KeptStateError(
            f"the model keeps state in {', '.join(map(quoted, paths))}: what one call leaves there "
            f"may change the results of the next. {advice} the state as an input and return its "
            "new value"
        )
        error.paths = paths
        return error

    def _used_streams(self) -> list[str]:
        return [path for watch in self._watches for path in watch.used_streams()]
