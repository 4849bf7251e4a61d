"""A loop whose number of iterations is decided at run time, as PyTorch's `while_loop`."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true

from ferrule import UnsupportedError
from ferrule_pytorch.torchscript import regions
from ferrule_pytorch.torchscript.branches import filler, kind_of, unpacked
from ferrule_pytorch.torchscript.memory import Memory
from ferrule_pytorch.torchscript.regions import Block, Border, Captures
from ferrule_pytorch.torchscript.values import (
    NUMBERS,
    UNSET,
    RaisedError,
    Rows,
    as_tensor,
    tensors_in,
)

_UNBOUNDED = 2**63 - 1
"""The limit of a `while` loop."""


class Loop:
    """The iterations from `start` up to `limit`, for as long as the body's first result holds.

    The body takes the iteration's number and the variables, and gives that condition and the
    variables. The state of the recorded loop is, in order: the number, the condition, the
    variables, the outside tensors that are written to, and the rows of each list that grows.
    """

    def __init__(
        self, body: Block, start: int, limit: Any, variables: Sequence[Any], memory: Memory
    ) -> None:
        self._body, self._start, self._limit, self._memory = body, start, limit, memory
        self._variables, self._initial = tuple(variables), _flattened(tuple(variables))
        self._border = Border(regions.blank)
        try:
            with regions.rehearsal():
                self._entering = [self._stand_in(item) for item in self._initial]
                results = self._iterate(self._border, as_tensor(start), self._entering)
        except RaisedError as error:
            raise UnsupportedError(f"every iteration of it raises an error: {error}") from None
        self._may_break, self._leaving = results[0] is not True, results[1:]
        self._carried = [index for index in range(len(self._initial)) if self._is_carried(index)]
        self._growing = self._growing_lists()
        self._border(limit)
        self._captures = Captures([self._border], memory)
        self._check_writes()

    def run(self, condition: Any) -> tuple[list[Any], torch.Tensor]:
        """The variables' last values, and a true tensor that depends on the loop's running."""
        starts = [
            filler(self._leaving[index]) if self._initial[index] is UNSET else self._initial[index]
            for index in self._carried
        ]
        state = [self._start, condition, *starts, *self._captures.written, *self._empty_rows()]
        tensors = tuple(regions.copy(as_tensor(item)) for item in state)
        finals = torch.ops.higher_order.while_loop(
            self._continues, self._step, tensors, self._captures.operands()
        )
        number, _, carried, written, rows, _ = self._split(finals)
        self._captures.write_back(written)
        for (outer, _), tensor in zip(self._growing, rows, strict=True):
            outer.append(Rows(tensor))
            self._memory.write(outer)
        self._note_twins(carried)
        return list(self._rebuilt(self._with(carried, self._initial))), number >= 0

    def _stand_in(self, item: Any) -> Any:
        if isinstance(item, (torch.Tensor, *NUMBERS)):
            return unpacked(regions.blank(as_tensor(item)), item)
        return self._border(item)

    def _iterate(self, border: Border, number: torch.Tensor, entering: Sequence[Any]) -> list[Any]:
        index = number.item()
        torch._check(index >= 0)
        condition, *variables = self._body(border, [index, *self._rebuilt(entering)])
        leaving = _flattened(tuple(variables))
        if len(leaving) != len(entering):
            raise UnsupportedError(
                "it runs for a number of times that is not fixed, and a variable changes its form"
            )
        return [condition, *leaving]

    def _rebuilt(self, flat: Sequence[Any]) -> tuple[Any, ...]:
        def rebuilt(like: Any, items: Iterator[Any]) -> Any:
            return (
                tuple(rebuilt(x, items) for x in like) if isinstance(like, tuple) else next(items)
            )

        return tuple(rebuilt(self._variables, iter(flat)))

    def _is_carried(self, index: int) -> bool:
        """Whether a variable is part of the state. Any other must stay what it is."""
        before, after = self._entering[index], self._leaving[index]
        can_vary = isinstance(after, (torch.Tensor, *NUMBERS))
        if before is after and not can_vary:
            return False
        if can_vary and (before is UNSET or _same_type(before, after)):
            return True
        raise UnsupportedError(
            "it runs for a number of times that is not fixed, and a variable that is "
            f"{_described(before)} before an iteration is {_described(after)} after it"
        )

    def _growing_lists(self) -> list[tuple[list[Any], torch.Tensor]]:
        """The lists to which each iteration adds a tensor, each with the one from the rehearsal."""
        counted = not self._may_break and not statically_known_true(self._limit == _UNBOUNDED)
        growing = [
            (outer, inner[-1])
            for outer, inner in self._border.pairs(list)
            if counted
            and len(inner) == len(outer) + 1
            and isinstance(inner[-1], torch.Tensor)
            and not self._memory[inner].read
        ]
        regions.refuse_changed_containers(self._border, self._memory, (x for x, _ in growing))
        return growing

    def _empty_rows(self) -> list[torch.Tensor]:
        if not self._growing:
            return []
        count = torch.sym_max(self._limit - self._start, 0)
        return [torch.zeros(count, *item.shape, dtype=item.dtype) for _, item in self._growing]

    def _changed_in_place(self, index: int) -> bool:
        item = self._entering[index]
        cell = self._memory[item] if isinstance(item, torch.Tensor) else None
        return cell is not None and (cell.written or cell.stale)

    def _check_writes(self) -> None:
        """A tensor that is changed in place must have one name, in every iteration."""
        memory, appended = self._memory, [item for _, item in self._growing]
        outside = [inner for _, inner in self._border.pairs(torch.Tensor)]
        for index in filter(self._changed_in_place, self._carried):
            others = [*_without(self._initial, index), *self._captures.values]
            regions.refuse_sharing(memory, self._initial[index], others)
            others = [*_without(self._leaving, index), *outside, *appended]
            regions.refuse_sharing(memory, self._leaving[index], others)
            others = [*_without(self._leaving, index), *appended]
            regions.refuse_sharing(memory, self._entering[index], others)
            others = _without(self._entering, index)
            regions.refuse_sharing(memory, self._leaving[index], others)
        for tensor in self._captures.written:
            regions.refuse_sharing(memory, tensor, self._initial)
            regions.refuse_sharing(memory, self._border(tensor), [*self._leaving, *appended])

    def _note_twins(self, carried: Sequence[torch.Tensor]) -> None:
        """After no iteration a variable is what it was; after some, what any of them was."""
        memory = self._memory
        finals = {
            index: final
            for index, final in zip(self._carried, carried, strict=True)
            if isinstance(self._leaving[index], torch.Tensor)
        }
        for index, final in finals.items():
            leaving, others = self._leaving[index], _without(self._entering, index)
            passed_on = any(regions.may_share(memory, leaving, item) for item in others)
            for source in finals if passed_on else [index]:
                self._captures.pair(final, self._leaving[source])
                for twin in tensors_in([self._initial[source], finals[source]]):
                    memory.pair(final, twin)
        for a, b in itertools.combinations(finals, 2):
            if any(regions.may_share(memory, x[a], x[b]) for x in (self._initial, self._leaving)):
                memory.pair(finals[a], finals[b])
        for index in filter(self._changed_in_place, finals):
            memory.lose(self._initial[index])
            memory[finals[index]].stale = False

    def _split(
        self, state: Sequence[Any]
    ) -> tuple[Any, Any, list[Any], list[Any], list[Any], list[Any]]:
        number, condition, *rest = state
        items = iter(rest)
        carried, written, rows = (
            [next(items) for _ in part]
            for part in (self._carried, self._captures.written, self._growing)
        )
        return number, condition, carried, written, rows, list(items)

    def _with(self, carried: Sequence[torch.Tensor], others: Sequence[Any]) -> list[Any]:
        """All the variables, from the tensors of those that are carried."""
        given = dict(zip(self._carried, carried, strict=True))
        return [
            unpacked(given[index], self._leaving[index]) if index in given else item
            for index, item in enumerate(others)
        ]

    def _continues(self, *state: Any) -> torch.Tensor:
        number, condition, *_, operands = self._split(state)
        limit = self._captures.border(operands)(self._limit)
        return torch.logical_and(condition, number < limit)

    def _step(self, *state: Any) -> tuple[torch.Tensor, ...]:
        number, _, carried, written, rows, operands = self._split(state)
        border = self._captures.border(operands, written)
        fixed = [None if i in self._carried else border(x) for i, x in enumerate(self._initial)]
        entering = self._with(list(map(regions.copy, carried)), fixed)
        condition, *leaving = self._iterate(border, number, entering)
        place = (number - self._start).reshape(1)
        rows = [
            tensor.index_copy(0, place, border(outer)[-1].unsqueeze(0))
            for tensor, (outer, _) in zip(rows, self._growing, strict=True)
        ]
        results = [number + 1, condition, *(leaving[index] for index in self._carried)]
        results += [*border(tuple(self._captures.written)), *rows]
        return tuple(regions.copy(as_tensor(item)) for item in results)


def _flattened(value: Any) -> list[Any]:
    return [x for item in value for x in _flattened(item)] if isinstance(value, tuple) else [value]


def _without(items: Sequence[Any], index: int) -> list[Any]:
    return [*items[:index], *items[index + 1 :]]


def _same_type(a: Any, b: Any) -> bool:
    """Free sizes are left to PyTorch, which requires them to be equal."""
    sizes = zip(getattr(a, "shape", ()), getattr(b, "shape", ()), strict=False)
    return kind_of(a) == kind_of(b) and not any(statically_known_true(x != y) for x, y in sizes)


def _described(value: Any) -> str:
    if isinstance(value, torch.Tensor):
        return f"a {value.dtype} tensor of shape {tuple(value.shape)}"
    return kind_of(value)
