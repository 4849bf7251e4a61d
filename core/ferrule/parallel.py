"""Sharing work that releases the GIL, such as reading a file, among a few short-lived threads."""

from __future__ import annotations

import contextlib
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import TypeVar

_T = TypeVar("_T")
_R = TypeVar("_R")

_threads = ContextVar("threads", default=1)


@contextlib.contextmanager
def allowing_threads(count: int) -> Iterator[None]:
    """Let `parallel_map` use so many threads meanwhile, this one included."""
    token = _threads.set(count)
    try:
        yield
    finally:
        _threads.reset(token)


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

    helpers = []
    try:
        with contextlib.suppress(RuntimeError):  # where no thread can start, this one does it all
            for _ in range(min(_threads.get(), len(items)) - 1):
                thread = threading.Thread(target=work, name="ferrule-reader")
                thread.start()
                helpers.append(thread)
        work()
    finally:
        waiting.clear()
        for thread in helpers:
            thread.join()
    if failures:
        raise failures[0]
    return [results[index] for index in range(len(items))]
