"""Watching the model's own Python as it runs: what it changes, and the errors that it catches.

Python's trace function tells which code runs, and so which globals it can reach, before it does.
"""

from __future__ import annotations

import contextlib
import random
import sys
import threading
import traceback
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from types import CodeType, FrameType
from typing import Any

import numpy as np
import torch
from torch._subclasses import FakeTensor
from torch.overrides import TorchFunctionMode

from ferrule import UnsupportedError
from ferrule_pytorch.diagnostics import is_library, users_line
from ferrule_pytorch.heap import Holder, Snapshot
from ferrule_pytorch.tensors import to_array
from ferrule_pytorch.unknowns import Unknown, written_by

_GENERATORS = (random.Random, np.random.RandomState, np.random.Generator)
_ROUTINE = (AttributeError, KeyError, ImportError, StopIteration, GeneratorExit)
"""Errors with which ordinary code finds its way, and which no tracer raises."""
_SHOW_VALUES = ("tolist", "numpy", "__array__", "__dlpack__", "data_ptr")
_MAKE_FX_GLOBALS = {"fn", "__builtins__"}
"""Those of the lambda that PyTorch evaluates around each function that it traces."""
_DATA = vars(torch._C.TensorBase)["data"]
_TRACED = (torch.Tensor, torch.SymInt, torch.SymFloat, torch.SymBool)


@dataclass(frozen=True)
class Raised:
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
        raised: The errors that it met, in order.
        names: The globals and attributes that its code names.
    """

    def __init__(self, model: object, needed: list[str] | None = None) -> None:
        """With `needed`, iterators and sources of random numbers are `Unknown` in the call."""
        self._needed, self._undo = needed, contextlib.ExitStack()
        self._codes: set[CodeType] = set()
        self.raised: list[Raised] = []
        self.names: set[str] = set()
        self.snapshot = Snapshot(self._hide_streams)
        self._model = model

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """Watch this thread."""
        outer = sys.gettrace()
        with self._undo:
            self.snapshot.add(self._model)
            sys.settrace(self._on_call)
            try:
                yield
            finally:
                sys.settrace(outer)

    def _on_call(self, frame: FrameType, _event: str, _: object) -> Any:
        code = frame.f_code
        if is_library(code.co_filename) or frame.f_globals.keys() == _MAKE_FX_GLOBALS:
            return None
        if code not in self._codes and not _is_importing(frame):
            self._codes.add(code)
            self.names.update(code.co_names)
            with torch._C.DisableTorchFunction():
                self.snapshot.add_globals(frame.f_globals, code.co_names)
                for name in filter(sys.modules.__contains__, code.co_names):  # imported within
                    self.snapshot.add_globals({name: sys.modules[name]}, code.co_names)
        frame.f_trace_lines = False
        return self._on_event

    def _on_event(self, frame: FrameType, event: str, details: Any) -> Any:
        if event == "exception" and _may_be_the_tracers(details[1]) and not _is_importing(frame):
            kind, error, _ = details
            self.raised.append(Raised(frame.f_code, frame.f_lasti, kind, error, frame.f_lineno))
        return self._on_event

    def _hide_streams(self, holder: Holder) -> None:
        """What these have used up could be neither seen nor put back."""
        if self._needed is None:
            return
        for key, item in holder.before.items():
            if stand_in := _stand_in(item, holder.name(key), self._needed):
                with contextlib.suppress(TypeError):
                    holder.write(key, stand_in[0])
                    self._undo.callback(holder.write, key, item)


def _stand_in(item: Any, name: str, needed: list[str]) -> tuple[object] | None:
    if _is_stream(type(item)):
        return (Unknown(name, needed),)
    if type(item).__name__.endswith("method") and _is_stream(type(getattr(item, "__self__", 0))):
        thread = threading.get_ident()

        def method(*arguments: object, **keywords: object) -> object:
            """Others may call it too, as it may be `random.random`."""
            if threading.get_ident() != thread or is_library(sys._getframe(1).f_code.co_filename):
                return item(*arguments, **keywords)
            return getattr(Unknown(name, needed), item.__name__)()

        return (method,)
    return None


def _is_stream(kind: type) -> bool:
    """A file is an iterator too, but is there to be written to."""
    is_iterator = issubclass(kind, Iterator) and not hasattr(kind, "write")
    return issubclass(kind, _GENERATORS) or (is_iterator and kind is not Unknown)


def _is_importing(frame: FrameType) -> bool:
    """A module's first import is no part of a call."""
    files = (outer.f_code.co_filename for outer, _ in traceback.walk_stack(frame))
    return "<frozen importlib._bootstrap>" in files


def _may_be_the_tracers(error: BaseException) -> bool:
    return not isinstance(error, _ROUTINE) or isinstance(getattr(error, "obj", None), _TRACED)


class TracedWrites(TorchFunctionMode):
    """Mends the writes that export mishandles.

    It misses those through `.data`, and makes some to real tensors for real. It also spares
    PyTorch's operators the cost of the trace function.
    """

    def __init__(self, undo: contextlib.ExitStack) -> None:
        """`undo` will put the real tensors back."""
        super().__init__()
        self._undo = undo
        self._before: dict[int, tuple[torch.Tensor, bytes]] = {}
        self._written: set[int] = set()
        self._shown: set[int] = set()

    def unrecorded(self) -> list[int]:
        """The ids of the real tensors that changed, and whose values may have reached Python.

        Export computes with a tensor of one element as it goes, so that always may have.
        """
        return [
            key
            for key, (tensor, old) in self._before.items()
            if key in self._shown or tensor.numel() == 1
            if key in self._written or _really(_contents, tensor) != old
        ]

    def __torch_function__(
        self,
        func: Callable[..., Any],
        _types: object,
        args: Any = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        if torch.compiler.is_dynamo_compiling() or isinstance(func, torch._ops.HigherOrderOperator):
            return func(*args, **kwargs)
        if getattr(func, "__self__", None) is _DATA:
            return _through_data(*args)
        self._note(written_by(func, args, kwargs), self._written)
        if getattr(func, "__name__", "") in _SHOW_VALUES:
            self._note(args[0], self._shown)
        watching = sys.gettrace()
        sys.settrace(None)
        try:
            return func(*args, **kwargs)
        finally:
            sys.settrace(watching)

    def _note(self, tensor: object, among: set[int]) -> None:
        if not isinstance(tensor, torch.Tensor) or isinstance(tensor, FakeTensor):
            return
        among.add(id(tensor))
        if id(tensor) not in self._before:
            self._before[id(tensor)] = tensor, (old := _really(_contents, tensor))
            self._undo.callback(_really, _put_back, tensor, old)


def _through_data(tensor: torch.Tensor, *new: torch.Tensor) -> torch.Tensor | None:
    if not new:
        return tensor.detach()
    raise UnsupportedError(
        f"the model assigns to a tensor's `.data` at {users_line(traceback.extract_stack())}, "
        "which a trace cannot follow. Use copy_(), or assign the tensor itself"
    )


def _contents(tensor: torch.Tensor) -> bytes:
    return to_array(tensor).tobytes()


def _put_back(tensor: torch.Tensor, old: bytes) -> None:
    if _contents(tensor) != old:
        tensor.data.copy_(torch.frombuffer(bytearray(old), dtype=tensor.dtype).view(tensor.shape))


def _really(function: Callable[..., Any], *arguments: object) -> Any:
    """Call a function where no tracer sees it."""
    with torch._C.DisableTorchFunction(), torch.utils._python_dispatch._disable_current_modes():
        return function(*arguments)
