"""Letting a command clean up what it was writing when it is told to stop."""

from __future__ import annotations

import contextlib
import signal
import threading
from collections.abc import Iterator


class _Stopped(BaseException):
    """The process got the signal that is its argument."""


def _stop(number: int, _: object) -> None:
    signal.signal(number, signal.SIG_DFL)  # a second one does not wait
    raise _Stopped(number)


@contextlib.contextmanager
def unwinding_on_signals() -> Iterator[None]:
    """Have SIGTERM and SIGHUP unwind the block, as Ctrl-C does, before they end the process.

    Python handles a signal only between two of its own steps, so keep long kernels out of the
    block. A signal that is ignored or handled already, as under `nohup`, stays so.
    """
    is_main = threading.current_thread() is threading.main_thread()
    fatal = [
        number
        for number in signal.Signals
        if number.name in ("SIGTERM", "SIGHUP")
        and is_main
        and signal.getsignal(number) is signal.SIG_DFL
    ]
    try:
        for number in fatal:
            signal.signal(number, _stop)
        yield
    except _Stopped as stopped:
        signal.raise_signal(*stopped.args)
        raise SystemExit(128 + stopped.args[0]) from None  # a container's first process lives on
    finally:
        for number in fatal:
            signal.signal(number, signal.SIG_DFL)
