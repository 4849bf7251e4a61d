"""Showing, on a terminal only, what long work is doing."""

from __future__ import annotations

import contextlib
import sys
import threading
from collections.abc import Callable, Iterator
from contextvars import ContextVar

NOTICEABLE = 2.0
"""The seconds after which a caller of the library is shown that it is still at work."""

_is_shown = ContextVar("is_shown", default=False)


@contextlib.contextmanager
def shown(
    doing: str, *, delay: float = 0, animated: bool = True
) -> Iterator[Callable[[str], None]]:
    """A line on standard error, which appears after a delay and is wiped at the end.

    It yields a function that changes the words. Work within other work that is shown has no line.
    Animation takes a thread, which would disturb timings.
    """
    if _is_shown.get():
        yield lambda _: None
        return
    token = _is_shown.set(True)
    try:
        with _line(doing, delay, animated) as progress:
            yield progress
    finally:
        _is_shown.reset(token)


@contextlib.contextmanager
def _line(doing: str, delay: float, animated: bool) -> Iterator[Callable[[str], None]]:
    if delay and not (sys.stderr and sys.stderr.isatty()):  # which spares importing rich
        yield lambda _: None
        return
    from rich import console, progress  # noqa: PLC0415

    columns = progress.SpinnerColumn(), "{task.description}", progress.TimeElapsedColumn()
    line = progress.Progress(
        *columns,
        console=console.Console(file=sys.stderr),
        transient=True,
        auto_refresh=animated,
        redirect_stdout=not delay,  # a library leaves its caller's streams alone
        redirect_stderr=not delay,
    )
    task, timer = line.add_task(doing), threading.Timer(delay, line.start)
    if not line.console.is_interactive:
        yield lambda _: None
        return
    (timer if delay else line).start()
    try:
        yield lambda text: line.update(task, description=text, refresh=line.live.is_started)
    finally:
        if delay:
            timer.cancel()
            timer.join()
        line.stop()
