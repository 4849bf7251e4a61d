"""A model that catches an error of its tracer takes a path that no ordinary call of it takes."""

from __future__ import annotations

import contextlib
import sys
import traceback
from collections.abc import Iterator
from pathlib import Path
from types import FrameType, TracebackType
from typing import Any

from ferrule.errors import UnsupportedError, printable
from ferrule.frontend.attributes import Framework

_ORDINARY = (StopIteration, GeneratorExit, LookupError, ImportError)
"""Part of Python's protocols, or the same whether or not the model is being traced."""


@contextlib.contextmanager
def no_swallowed_errors(framework: Framework) -> Iterator[None]:
    """Refuse a model that goes on after an error of the framework has reached its own code.

    It watches this thread alone, and passes each event on to a debugger or a coverage tool.
    """
    caught: list[str] = []
    outer = sys.gettrace()

    def on_call(frame: FrameType, event: Any, argument: Any) -> Any:
        inner = None
        if outer is not None:
            inner = outer(frame, event, argument)
            sys.settrace(on_call)  # a tracer that is written in C installs itself when it is called
        if framework.is_library(frame.f_globals.get("__name__")):
            return inner

        def on_event(frame: FrameType, event: Any, argument: Any) -> Any:
            if event == "exception" and _is_the_tracers(argument[1], argument[2], framework):
                place = f"{Path(frame.f_code.co_filename).name}:{frame.f_lineno}"
                caught.append(f"{argument[0].__name__} at {place}")
            if inner:
                inner(frame, event, argument)
            return on_event

        frame.f_trace_lines = inner is not None
        return on_event

    sys.settrace(on_call)
    try:
        yield
    finally:
        sys.settrace(outer)
    if caught:
        raise UnsupportedError(
            f"while it is traced, the model catches the {printable(caught[0])} and goes on, so "
            "the trace need not be what an ordinary call computes. Take that `except` out"
        )


def _is_the_tracers(error: BaseException, stack: TracebackType, framework: Framework) -> bool:
    if isinstance(error, _ORDINARY):
        return False
    if isinstance(error, (AttributeError, TypeError)) and "Tensor" in str(error):
        return True
    *_, (source, _) = traceback.walk_tb(stack)
    return framework.owns(source.f_globals.get("__name__")) and not isinstance(
        error, AttributeError
    )
