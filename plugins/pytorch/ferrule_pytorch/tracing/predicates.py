"""Telling a model that asks whether it is being compiled what eager mode would tell it.

Its trace is then of the path that eager mode takes, or fails. PyTorch's own code is told the truth,
since the tracer depends on that. So is transformers, whose every model asks, to skip checks and
short cuts that read a tensor's values.
"""

from __future__ import annotations

import contextlib
import sys
import threading
from collections.abc import Callable, Iterator
from types import FrameType, FunctionType
from typing import Any

import torch

from ferrule import UnsupportedError
from ferrule.frontend import Watch, quoted
from ferrule_pytorch.interop.framework import PYTORCH

_TOLD_THE_TRUTH = "transformers."
_RELAYS = ("_py_warnings", "transformers.utils.import_utils", "typing_extensions", "warnings")
"""The modules that ask for their callers: `deprecated` wrappers, and transformers' helpers."""
_UNDENIABLE = ("FakeTensor", "is_fake", "is_fake_tensor", "is_fx_tracing")


def refuse_other_questions(watch: Watch) -> None:
    """Refuse a model that looks for the tracer in a way that cannot get eager mode's answer."""
    for name in _UNDENIABLE:
        for module in sorted(watch.names.get(name, ())):
            if not module.startswith(_TOLD_THE_TRUTH):
                raise UnsupportedError(
                    f"the module {quoted(module)} uses {quoted(name)} to tell whether it is being "
                    "traced, so a trace may not do what the model does. Take that test out, or "
                    "ask torch.compiler.is_compiling()"
                )


@contextlib.contextmanager
def eager_answers() -> Iterator[None]:
    """Have the predicates be false for the model's code in this thread."""
    with _denying(torch.compiler.is_compiling), _denying(torch.compiler.is_exporting):
        yield


@contextlib.contextmanager
def _denying(predicate: Any) -> Iterator[None]:
    """The function's code is replaced, since a model may have imported the function by name."""
    code, defaults, thread = predicate.__code__, predicate.__kwdefaults__, threading.get_ident()
    original = FunctionType(code, predicate.__globals__)

    def answer() -> bool:
        is_denied = threading.get_ident() == thread and _is_the_models(sys._getframe(2))
        return not is_denied and original()

    predicate.__kwdefaults__ = {"answer": answer}
    predicate.__code__ = _ask.__code__
    try:
        yield
    finally:
        predicate.__code__ = code
        predicate.__kwdefaults__ = defaults


def _ask(*, answer: Callable[[], bool]) -> bool:
    return answer()


def _is_the_models(caller: FrameType) -> bool:
    while caller.f_back and _relays(caller):
        caller = caller.f_back
    module = str(caller.f_globals.get("__name__"))
    return PYTORCH.is_models(caller) and not module.startswith(_TOLD_THE_TRUTH)


def _relays(frame: FrameType) -> bool:
    """PyTorch has older functions of the same name, which call the public one."""
    module = frame.f_globals.get("__name__")
    return module in _RELAYS or (PYTORCH.owns(module) and frame.f_code.co_name == "is_compiling")
