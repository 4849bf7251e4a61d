"""Keeping PyTorch quiet in one thread, while the others go on warning, logging and printing.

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


class _Thread:
    """Stands for the thread that made it, as a filter of warnings or of log records."""

    def __init__(self) -> None:
        self.ident: int | None = threading.get_ident()

    def match(self, _text: str = "") -> bool:
        return threading.get_ident() == self.ident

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
def no_warnings() -> Iterator[None]:
    """Ignore this thread's warnings."""
    thread = _Thread()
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
def silence() -> Iterator[None]:
    """Drop this thread's warnings, its writes to `stderr`, and its records in PyTorch's logs."""
    thread, stderr, handlers = _Thread(), sys.stderr, _pytorchs_handlers()
    stream: Any = stderr and _Stream(stderr, thread)
    sys.stderr = stream
    for handler in handlers:
        handler.addFilter(thread)
    try:
        with no_warnings():
            yield
    finally:
        thread.ident = None  # a handler that was made meanwhile keeps the stream
        for handler in handlers:
            handler.filters = [item for item in handler.filters if item is not thread]
        if sys.stderr is stream:
            sys.stderr = stderr


def _pytorchs_handlers() -> set[logging.Handler]:
    return {
        handler
        for name, logger in logging.root.manager.loggerDict.copy().items()
        if name.partition(".")[0] == "torch" and isinstance(logger, logging.Logger)
        for handler in logger.handlers
    }
