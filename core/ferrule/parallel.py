"""Sharing work that releases the GIL, such as reading a file, among a few short-lived threads."""

from __future__ import annotations

import contextlib
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import TypeAlias, TypeVar

_T = TypeVar("_T")
_R = TypeVar("_R")

_Chores: TypeAlias = Sequence[Callable[[], object]]
_allowed: ContextVar[tuple[int, _Chores]] = ContextVar("allowed", default=(1, ()))


@contextlib.contextmanager
def allowing_threads(count: int, *, meanwhile: _Chores = ()) -> Iterator[None]:
    """Let `parallel_map` use so many threads, this one included.

    This one first does what there is to do `meanwhile`, which needs the GIL.
    """
    token = _allowed.set((count, meanwhile))
    try:
        yield
    finally:
        _allowed.reset(token)


def parallel_map(function: Callable[[_T], _R], items: Sequence[_T]) -> list[_R]:
    """The result for each item. No thread outlives the call, even if it is interrupted."""
    waiting = deque(enumerate(items))
    results: dict[int, _R] = {}
    failures: list[Exception] = []

    def work() -> None:
        while not failures:
            try:
                index, item = waiting.popleft()
            except IndexError:
                return
            try:
                results[index] = function(item)
            except Exception as error:
                failures.append(error)

    helpers, (threads, chores) = [], _allowed.get()
    try:
        with contextlib.suppress(RuntimeError):  # where no thread can start, this one does it all
            for _ in range(min(threads, len(items)) - 1):
                thread = threading.Thread(target=work, name="ferrule-reader")
                thread.start()
                helpers.append(thread)
        for chore in chores:
            chore()
        work()
    finally:
        waiting.clear()
        for thread in helpers:
            thread.join()
    if failures:
        raise failures[0]
    return [results[index] for index in range(len(items))]
