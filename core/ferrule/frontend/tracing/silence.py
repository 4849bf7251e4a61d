"""Keeping a framework quiet in one thread, while the others go on warning, logging and printing.

`warnings.catch_warnings`, `logging.disable` and `redirect_stderr` all act on the whole process.
"""

from __future__ import annotations

import contextlib
import logging
import sys
import threading
import warnings
from collections.abc import Iterator
from typing import Any, TextIO

from ferrule.frontend.tracing.framework import Framework


def silenced(framework: Framework, warning: str = "") -> contextlib.AbstractContextManager[None]:
    """Drop this thread's warnings, its writes to `stderr`, and its records in the framework's logs.

    With `warning`, drop only its warnings that hold that phrase.
    """
    return _no_warnings(warning) if warning else _no_output(framework)


class _Thread:
    """Stands for the thread that made it, as a filter of warnings or of log records."""

    def __init__(self, phrase: str = "") -> None:
        self._phrase = phrase
        self.ident: int | None = threading.get_ident()

    def match(self, text: str = "") -> bool:
        return threading.get_ident() == self.ident and self._phrase in text

    def filter(self, _record: logging.LogRecord) -> bool:
        return not self.match()


class _Stream:
    """A stream that drops what one thread writes."""

    def __init__(self, stream: TextIO, silent: _Thread) -> None:
        self._stream, self._silent = stream, silent

    def write(self, text: str) -> int:
        return len(text) if self._silent.match() else self._stream.write(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


@contextlib.contextmanager
def _no_warnings(phrase: str) -> Iterator[None]:
    thread = _Thread(phrase)
    filters: Any = warnings.filters
    filters.insert(0, entry := ("ignore", thread, Warning, None, 0))
    try:
        yield
    finally:
        thread.ident = None  # another thread may have copied the list meanwhile
        current: Any = warnings.filters
        for each in (filters, current):
            with contextlib.suppress(ValueError):
                each.remove(entry)


@contextlib.contextmanager
def _no_output(framework: Framework) -> Iterator[None]:
    thread, stderr, handlers = _Thread(), sys.stderr, _handlers(framework)
    stream: Any = stderr and _Stream(stderr, thread)
    sys.stderr = stream
    for handler in handlers:
        handler.addFilter(thread)
    try:
        with _no_warnings(""):
            yield
    finally:
        thread.ident = None  # a handler that was made meanwhile keeps the stream
        for handler in handlers:
            handler.filters = [item for item in handler.filters if item is not thread]
        if sys.stderr is stream:
            sys.stderr = stderr


def _handlers(framework: Framework) -> set[logging.Handler]:
    return {
        handler
        for name, logger in logging.root.manager.loggerDict.copy().items()
        if framework.owns(name) and isinstance(logger, logging.Logger)
        for handler in logger.handlers
    }
