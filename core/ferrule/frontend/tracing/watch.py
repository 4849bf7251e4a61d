"""Watching the model's own Python as it runs: what it changes, and the errors that it catches.

Python's trace function tells which code runs, and so which globals it can reach, before it does.
"""

from __future__ import annotations

import contextlib
import random
import sys
import threading
import traceback
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from types import CodeType, FrameType
from typing import Any

import numpy as np

from ferrule.errors import UnsupportedError, printable
from ferrule.frontend.tracing.framework import Framework
from ferrule.frontend.tracing.holders import Holder
from ferrule.frontend.tracing.snapshot import Snapshot
from ferrule.frontend.tracing.type_tests import TypeTests, flags
from ferrule.frontend.tracing.unknown import Unknown

_GENERATORS = (random.Random, np.random.RandomState, np.random.Generator)
_ROUTINE = (AttributeError, KeyError, ImportError, StopIteration, GeneratorExit)
"""Errors with which ordinary code finds its way, and which no tracer raises."""


@dataclass(frozen=True)
class _Raised:
    """An error that passed through an instruction of the model's own."""

    code: CodeType
    instruction: int
    kind: type
    error: BaseException = field(compare=False)
    line: int = field(compare=False)


class Watch:
    """One call of a model.

    Attributes:
        snapshot: What the call could reach, as it was before.
        raised: The errors that it met and that may be a tracer's, in order.
        names: The globals and attributes that its code names, with the modules that name each.
        type_tests: What its code gets for `type` and `isinstance`, if the call is traced.
    """

    def __init__(
        self, model: object, framework: Framework, needed: list[str] | None = None
    ) -> None:
        """With `needed`, iterators and sources of random numbers are `Unknown` in the call."""
        self._model, self._framework, self._needed = model, framework, needed
        self._undo = contextlib.ExitStack()
        self._codes: set[CodeType] = set()
        self._streams: list[Unknown] = []
        self.raised: list[_Raised] = []
        self.names: dict[str, set[str]] = {}
        self.snapshot = Snapshot(framework, self._hide_streams)
        self.type_tests = TypeTests(framework)

    @contextlib.contextmanager
    def running(self, *, has_own_code: bool = True, is_traced: bool = False) -> Iterator[None]:
        """Watch this thread, and pass each event on to any debugger or coverage tool.

        A model that is known to have no code of its own is spared the trace function. In a call
        that `is_traced`, the model's tests of types answer as in eager mode.
        """
        outer, is_models = sys.gettrace(), self._framework.is_models

        def on_call(frame: FrameType, event: Any, argument: Any) -> Any:
            inner = None
            if outer is not None:
                inner = outer(frame, event, argument)
                sys.settrace(on_call)  # a tracer that is written in C installs itself when called
            return self._enter(frame, inner, is_traced) if is_models(frame) else inner

        with self._undo, self.type_tests.lending() if is_traced else contextlib.nullcontext():
            self.snapshot.add(self._model)
            sys.settrace(on_call if has_own_code else outer)
            try:
                yield
            finally:
                sys.settrace(outer)

    def used_streams(self) -> list[str]:
        """The paths of the iterators and sources of random numbers that the call has drawn on."""
        return [stream._name for stream in self._streams if stream._is_used]

    def refuse_swallowed_errors(self, eager: Watch | None = None) -> None:
        """Refuse a traced call that went on after an error which an ordinary call does not meet.

        Without the watch of an `eager` call to tell, that is any error of the framework's.
        """
        for raised in self.raised:
            if (
                self._is_the_frameworks(raised.error)
                if eager is None
                else raised not in eager.raised
            ):
                place = f"{Path(raised.code.co_filename).name}:{raised.line}"
                raise UnsupportedError(
                    "the model goes on after an error that only tracing raises, so a trace would "
                    f"not do what the model does: it catches the {raised.kind.__name__} at "
                    f"{printable(place)}. Take that `except` out"
                ) from raised.error

    def _enter(self, frame: FrameType, inner: Any, is_traced: bool) -> Any:
        """Take in what a frame can reach, and give its trace function."""
        code = frame.f_code
        if code not in self._codes and not _is_importing(frame):
            self._codes.add(code)
            for name in code.co_names:
                self.names.setdefault(name, set()).add(str(frame.f_globals.get("__name__")))
            self.snapshot.add_globals(_lasting_globals(frame), code.co_names)
            for name in filter(sys.modules.__contains__, code.co_names):  # imported within
                self.snapshot.add_globals({name: sys.modules[name]}, code.co_names)
            if is_traced:
                self.type_tests.lend(frame.f_globals, code.co_names)
        has_flags = is_traced and bool(flags(code))

        def on_event(frame: FrameType, event: Any, details: Any) -> Any:
            if event == "line" and has_flags:
                self.type_tests.decide_flags(frame)
            if event == "exception" and self._is_notable(details[1]) and not _is_importing(frame):
                kind, error, _ = details
                self.raised.append(_Raised(code, frame.f_lasti, kind, error, frame.f_lineno))
            if inner:
                inner(frame, event, details)
            return on_event

        frame.f_trace_lines = has_flags or inner is not None
        return on_event

    def _is_notable(self, error: BaseException) -> bool:
        return not isinstance(error, _ROUTINE) or self._is_about_a_traced_value(error)

    def _is_about_a_traced_value(self, error: BaseException) -> bool:
        return isinstance(error, (AttributeError, TypeError)) and (
            "Tensor" in str(error) or isinstance(getattr(error, "obj", None), self._framework.atoms)
        )

    def _is_the_frameworks(self, error: BaseException) -> bool:
        if isinstance(error, LookupError):
            return False
        frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
        sources = (frame.f_globals.get("__name__") for frame in frames[-1:])
        return self._is_about_a_traced_value(error) or any(map(self._framework.owns, sources))

    def _hide_streams(self, holder: Holder) -> None:
        """What these have used up could be neither seen nor put back."""
        if self._needed is None:
            return
        for key, item in holder.before.items():
            is_method = type(item).__name__.endswith("method")
            if _is_stream(type(getattr(item, "__self__", None) if is_method else item)):
                unknown = self._framework.unknown(holder.name(key), self._needed)
                self._streams.append(unknown)
                with contextlib.suppress(TypeError):
                    holder.write(key, self._method(item, unknown) if is_method else unknown)
                    self._undo.callback(holder.write, key, item)

    def _method(self, original: Any, unknown: Unknown) -> Any:
        """Only the model's calls go to `unknown`, since the method may be `random.random`."""
        thread, models_call = threading.get_ident(), self._framework.models_call

        def method(*arguments: object, **keywords: object) -> object:
            if threading.get_ident() == thread and models_call(sys._getframe(1)):
                return getattr(unknown, original.__name__)()
            return original(*arguments, **keywords)

        return self._framework.exempt(method)


def _is_stream(kind: type) -> bool:
    """A file is an iterator too, but is there to be written to."""
    is_iterator = issubclass(kind, Iterator) and not hasattr(kind, "write")
    return issubclass(kind, _GENERATORS) or (is_iterator and not issubclass(kind, Unknown))


def _lasting_globals(frame: FrameType) -> dict[str, Any]:
    """What `exec` writes to a table of its own lasts only if the model holds that table too."""
    is_own_table = frame.f_code.co_name == "<module>" and "__spec__" not in frame.f_globals
    return dict(frame.f_globals) if is_own_table else frame.f_globals


def _is_importing(frame: FrameType) -> bool:
    """A module's first import is no part of a call."""
    files = (outer.f_code.co_filename for outer, _ in traceback.walk_stack(frame))
    return "<frozen importlib._bootstrap>" in files
