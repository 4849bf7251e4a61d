"""The tensors that a model sees while it is recorded. They can be written to, unlike terms."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from ferrule import UnsupportedError
from ferrule_pytorch.recording.operators import Call, apply, conformed, with_view_replaced
from ferrule_pytorch.recording.tape import Tape, Term


@dataclass(eq=False)
class _Memory:
    """What a tensor shares with its views."""

    whole: Term


class Variable:
    """A tensor's term, which changes when the tensor or another view of its memory is written."""

    def __init__(
        self,
        tape: Tape,
        term: Term,
        memory: _Memory | None = None,
        path: Sequence[tuple[Call, int]] = (),
    ) -> None:
        """`path` leads from the whole memory to this view: each call, and which of its results."""
        self.tape, self._term, self._path = tape, term, path
        self._memory = memory or _Memory(term)
        self._seen = self._memory.whole

    def view(self, call: Call, result: int, term: Term) -> Variable:
        """One result of a call on this variable, which shares its memory."""
        return Variable(self.tape, term, self._memory, (*self._path, (call, result)))

    def read(self) -> Term:
        """What it holds now."""
        if self._seen is not self._memory.whole:
            self._term, self._seen = self._along(self._path)[-1], self._memory.whole
        return self._term

    def write(self, term: Term) -> None:
        """Put a term in it, which is cast and broadcast to fit."""
        self._term = term = conformed(self.tape, term, self._term)
        steps = zip(self._along(self._path[:-1]), self._path, strict=False)
        for base, (call, result) in reversed(list(steps)):
            term = with_view_replaced(self.tape, base, call, result, term)
        self._seen = self._memory.whole = term

    def _along(self, path: Sequence[tuple[Call, int]]) -> list[Term]:
        terms = [self._memory.whole]
        for call, result in path:
            terms.append(
                apply(self.tape, call.op, terms[-1], *call.others, **call.keywords)[result]
            )
        return terms


class Recorded(torch.Tensor):
    """Has a variable's type and free sizes, and no elements. A `Recorder` runs its operators."""

    variable: Variable
    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    def __new__(cls, variable: Variable) -> Recorded:
        """Questions about strides come to the recorder, so the ones given here mean nothing."""
        term = variable.read()
        self = torch.Tensor._make_wrapper_subclass(
            cls,
            list(map(variable.tape.sizes.number, term.shape)),
            [0] * len(term.shape),
            dtype=term.example.dtype,
            device=term.example.device,
            dispatch_sizes_strides_policy="strides",
            storage_size=0,
        )
        self.variable = variable
        return self

    @classmethod
    def __torch_dispatch__(cls, *_: Any, **__: Any) -> Any:
        raise UnsupportedError("the model uses a tensor in another thread, or after its call")

    def __repr__(self, **_: object) -> str:  # type: ignore[override]
        return f"Recorded({self.variable.read().type})"

    def tolist(self) -> Any:
        """The elements, if they are the same in every call."""
        return constant_of(self.variable.read()).tolist()


def constant_of(term: Term) -> torch.Tensor:
    """A term's value, for Python to read."""
    if term.varies:
        raise UnsupportedError("Python code depends on the values in a tensor")
    return term.example
