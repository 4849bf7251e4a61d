"""Telling a model that asks whether it is being traced what eager mode would tell it.

Its trace is then of the path that eager mode takes, or fails. PyTorch's own code is told the truth,
since the tracer depends on that.

So are the helpers that all models of transformers share, which ask in order to skip checks and
short cuts that read a tensor's values. Its architectures are not told that they are compiled, since
some would skip real work. They ask `is_exporting` only to choose between two algorithms.
"""

from __future__ import annotations

import contextlib
import re
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from types import FrameType
from typing import Any

import torch
from torch._dynamo.variables import ConstantVariable, TorchInGraphFunctionVariable
from torch._higher_order_ops import utils as higher_order
from torch._subclasses import FakeTensor

from ferrule import UnsupportedError
from ferrule.frontend import Watch, printable, quoted
from ferrule_pytorch.interop.framework import NUMBERS, PYTORCH
from ferrule_pytorch.tracing.patching import overriding, patched, rerouted

_TRANSFORMERS = re.compile(r"transformers\.")
_ITS_HELPERS = re.compile(r"transformers\.(?!models\.)")
_RELAYS = ("_py_warnings", "transformers.utils.import_utils", "typing_extensions", "warnings")
"""The modules that ask for their callers: `deprecated` wrappers, and transformers' helpers."""
_UNDENIABLE = ("FakeTensor", "is_fake", "is_fake_tensor", "is_fx_tracing")
_ASK_FOR_DYNAMO = ("is_compiling", "is_dynamo_compiling")


def refuse_other_questions(watch: Watch) -> None:
    """Refuse a model that looks for the tracer in a way that cannot get eager mode's answer."""
    for name in _UNDENIABLE:
        for module in sorted(watch.names.get(name, ())):
            if not _TRANSFORMERS.match(module):
                raise UnsupportedError(
                    f"the module {quoted(module)} uses {quoted(name)} to tell whether it is being "
                    "traced, so a trace may not do what the model does. Take that test out, or "
                    "ask torch.compiler.is_compiling()"
                )


@contextlib.contextmanager
def eager_answers(watch: Watch) -> Iterator[None]:
    """For the model's code in this thread, the predicates and types are as in eager mode."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(_denying(torch.compiler.is_compiling, _ITS_HELPERS))
        stack.enter_context(_denying(torch.compiler.is_exporting, _TRANSFORMERS))
        if hasattr(higher_order, name := "_hop_compile_and_call"):  # a GPU check may run on 2.11
            stack.enter_context(patched(higher_order, name, _Bodies(watch).trace))
        for kind in (*NUMBERS, FakeTensor):
            stack.enter_context(_posing(kind))
        yield


def _denying(
    predicate: Any, told_the_truth: re.Pattern[str]
) -> contextlib.AbstractContextManager[None]:
    def answer(original: Callable[[], bool]) -> bool:
        caller = sys._getframe(3)  # beyond the two frames of `rerouted`
        while caller.f_back and _relays(caller):
            caller = caller.f_back
        module = str(caller.f_globals.get("__name__"))
        is_denied = PYTORCH.is_models(caller) and not told_the_truth.match(module)
        return not is_denied and original()

    return rerouted(predicate, answer)


def _relays(frame: FrameType) -> bool:
    """PyTorch has older functions of the same name, which call the public one."""
    module = frame.f_globals.get("__name__")
    return module in _RELAYS or (PYTORCH.owns(module) and frame.f_code.co_name == "is_compiling")


@contextlib.contextmanager
def _posing(kind: type) -> Iterator[None]:
    """Give the model eager mode's `__class__` for a traced value, which `match` also goes by."""
    thread = threading.get_ident()

    def class_of(value: object) -> type:
        if threading.get_ident() == thread and PYTORCH.models_call(sys._getframe(1)):
            return PYTORCH.eager_type(value)
        return type(value)

    with overriding(kind, "__class__", property(class_of, vars(object)["__class__"].__set__)):
        yield


class _Bodies:
    """The functions that a model gives to `torch.cond` and its kin, which Dynamo reads unrun.

    Dynamo reads them in eager mode too, so it has the same answers, except to `is_exporting`. But a
    branch on sizes is a plain `if` in eager mode, so there the model may not ask for Dynamo.
    """

    def __init__(self, watch: Watch) -> None:
        self._watch = watch
        self._is_on_sizes = False
        self._refusal: UnsupportedError | None = None

    def trace(self, original: Any, function: Any, operands: Sequence[Any], *more: Any) -> Any:
        self._is_on_sizes = any(type(predicate) in NUMBERS for predicate in operands[:1])
        with (
            self._watch.type_tests.withdrawn(),  # Dynamo knows only the real builtins
            patched(TorchInGraphFunctionVariable, "call_function", self._call),
        ):
            results = original(function, operands, *more)
        if self._refusal:
            raise self._refusal
        return results

    def _call(self, original: Any, callee: Any, tx: Any, *arguments: Any, **keywords: Any) -> Any:
        """Dynamo's `call_function`, where `tx` is its stand-in for the caller's frame."""
        frame = tx
        while frame.parent and frame.f_globals.get("__name__") in _RELAYS:
            frame = frame.parent
        module, name = str(frame.f_globals.get("__name__")), getattr(callee.value, "__name__", "")
        if not PYTORCH.owns(module) and not _TRANSFORMERS.match(module):
            if callee.value is torch.compiler.is_exporting:
                return ConstantVariable.create(False)
            if self._is_on_sizes and name in _ASK_FOR_DYNAMO:
                place = printable(f"{Path(frame.f_code.co_filename).name}:{frame.lineno}")
                self._refusal = UnsupportedError(
                    f"the model asks {quoted(name)} at {place}, within a branch on a free size, "
                    "where a trace cannot get eager mode's answer. Ask before the branch"
                )
        return original(callee, tx, *arguments, **keywords)
