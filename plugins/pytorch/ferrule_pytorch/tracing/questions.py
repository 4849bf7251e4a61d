"""Answering the questions that a model's Python asks of data, such as `if mask.any()`.

A trace has no data, so it is given its answers beforehand, and stops at the first question that it
has none for. It asserts each answer, so it can never compute anything for data that goes another
way. `paths` tries the answers in turn.
"""

from __future__ import annotations

import contextlib
import dis
import functools
import sys
import traceback
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from types import CodeType, TracebackType
from typing import Any

import torch
from torch.fx.experimental import symbolic_shapes
from torch.fx.experimental.proxy_tensor import get_proxy_mode
from torch.fx.experimental.sym_node import SymNode
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode

from ferrule_pytorch.interop.diagnostics import running_line
from ferrule_pytorch.interop.framework import PYTORCH
from ferrule_pytorch.tracing import patching

Answers = tuple[bool, ...]
"""The answers to the questions of one call, in the order in which it asks them."""

_JUMPS = frozenset(dis.hasjrel + dis.hasjabs)
_EXITS = ("RAISE", "RERAISE", "RETURN", "YIELD")
_BEFORE_A_JUMP = ("EXTENDED_ARG", "TO_BOOL")


class Unanswered(BaseException):
    """Ends a call at a question. No `except Exception` of the model's can catch it."""

    def __init__(self, condition: torch.SymBool) -> None:
        super().__init__()
        self.condition, self.line = condition, running_line()


@contextlib.contextmanager
def answering(answers: Answers | None) -> Iterator[None]:
    """Surrounds a call. Without `answers`, a question is the tracer's error.

    A question that only decides whether to raise an error needs no answer: it becomes a check.
    """
    remaining = iter(answers or ())
    unanswered: list[Unanswered] = []
    running = get_proxy_mode().tracer.module_stack  # type: ignore[union-attr]
    depth = len(running)

    def answer(original: Any, node: SymNode, *place: object) -> bool:
        try:
            return bool(original(node, *place))
        except GuardOnDataDependentSymNode:
            result = _answer_that_avoids_an_error()
            if result is None and answers is None:
                raise
        condition = torch.SymBool(node)
        if result is None and (result := next(remaining, None)) is None:
            unanswered.append(Unanswered(condition))
            raise unanswered[0]
        _assume(condition, result)
        return result

    # A guard names the innermost line that is in none of these files, which must stay the model's.
    relays = symbolic_shapes.uninteresting_files() | {__file__, patching.__file__}
    try:
        with (
            patching.patched(SymNode, "guard_bool", answer),
            patching.patched(symbolic_shapes, "uninteresting_files", lambda _: relays),
        ):
            yield
    finally:
        while len(running) > depth:  # the tracer misses that an exception has left a module
            running.popitem()
        if unanswered:  # even if the model has caught it
            raise unanswered[0]


def _assume(condition: Any, answer: bool) -> None:
    """PyTorch is told only of counts. Its reasoning knows no NaN, and a flag decides no shape."""
    is_within_an_operator = get_proxy_mode() is None
    if not is_within_an_operator:
        place = Path(running_line()).name or "a check of PyTorch's"
        message = f"the model raises an error for such values, at {place}"
        truth = torch.scalar_tensor(condition, dtype=torch.bool)
        torch.ops.aten._assert_async.msg(truth if answer else ~truth, message)
    symbols, ranges = condition.node.expr.free_symbols, condition.node.shape_env.var_to_range
    counts = all(x.is_integer for x in symbols) and any(ranges[x].upper > 1 for x in symbols)
    if counts or is_within_an_operator:
        torch._check(condition if answer else torch.sym_not(condition))


def is_deliberate(error: BaseException | None) -> bool:
    """Whether an error comes from a `raise` or an `assert` of the model's own."""
    *_, last = None, *_entries(error)
    if last is None or not PYTORCH.is_models(last.tb_frame):
        return False
    return last.tb_frame.f_code.co_code[last.tb_lasti] == dis.opmap["RAISE_VARARGS"]


def _entries(error: BaseException | None) -> Iterator[TracebackType]:
    entry = error.__traceback__ if error else None
    while entry:
        yield entry
        entry = entry.tb_next


def _answer_that_avoids_an_error() -> bool | None:
    """The innermost frame that is testing a truth asks. Those around it are making calls."""
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if frame.f_lasti in (tests := _tests(frame.f_code)):
            return tests[frame.f_lasti]
    return None


@functools.lru_cache(maxsize=1024)
def _tests(code: CodeType) -> Mapping[int, bool | None]:
    """The offset of each test of a truth, with the outcome that avoids a `raise`, if one does."""
    steps = list(dis.get_instructions(code))
    handled = getattr(dis.Bytecode(code), "exception_entries", ())
    places = {step.offset: place for place, step in enumerate(steps)}
    tests: dict[int, bool | None] = {}
    for place, step in enumerate(steps):
        if step.opname.startswith("POP_JUMP") and step.opname.endswith(("TRUE", "FALSE")):
            jumps_if = step.opname.endswith("TRUE")
            sides = {jumps_if: places[step.argval], not jumps_if: place + 1}
            safe = [side for side, start in sides.items() if not _raises(steps[start:], handled)]
            first = place
            while steps[first - 1].opname in _BEFORE_A_JUMP:
                first -= 1
            for each in steps[first : place + 1]:
                tests[each.offset] = safe[0] if len(safe) == 1 else None
    return tests


def _raises(steps: Sequence[dis.Instruction], handled: Sequence[Any]) -> bool:
    """Whether these instructions lead straight to a `raise` outside the ranges of any `try`."""
    end = next((x for x in steps if x.opcode in _JUMPS or x.opname.startswith(_EXITS)), steps[-1])
    return end.opname == "RAISE_VARARGS" and not any(x.start <= end.offset < x.end for x in handled)
