"""Guessing from a few traced calls where a model keeps state, and in what form.

Nothing rests on a guess: a trace must give each cell its form again, and must be proved not to
depend on anything else that the model keeps.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from ferrule.frontend import Cell, ConverterMap, Snapshot
from ferrule.ir import Dim, Symbol
from ferrule_pytorch.exported.decompositions import decomposed
from ferrule_pytorch.exported.execution import state_of, written_targets
from ferrule_pytorch.interop.framework import NUMBERS, PYTORCH
from ferrule_pytorch.interop.tensors import memory_of
from ferrule_pytorch.tracing.exporting import Exporter
from ferrule_pytorch.tracing.forms import Contents, Form, Slot, is_same

_MAX_CALLS = 8


@dataclass(frozen=True)
class Survey:
    """The cells that a model's calls change.

    Attributes:
        varying: The forms of those that every call changes.
        settling: The forms of those that only the first calls change.
        formless: The paths of those that have no form.
    """

    varying: Sequence[Form]
    settling: Sequence[Form]
    formless: Sequence[str]


@dataclass(frozen=True)
class _Seen:
    """What a call has left in a cell, with how often each tensor had been written to by then."""

    contents: Contents
    versions: list[int]

    @classmethod
    def of(cls, cell: Cell) -> _Seen:
        contents = Contents.of(cell.get())
        tensors = (leaf for leaf in contents.leaves if isinstance(leaf, torch.Tensor))
        return cls(contents, [0 if x.is_inference() else x._version for x in tensors])

    def differs(self, other: _Seen) -> bool:
        same = map(is_same, self.contents.leaves, other.contents.leaves)
        return self.versions != other.versions or not all(same)


def survey(
    exporter: Exporter,
    converters: ConverterMap,
    inputs: Sequence[torch.Tensor],
    free: Sequence[Collection[int]],
) -> Survey:
    """Trace calls in a row until one changes no cell that the others have not."""
    history: dict[Cell, list[_Seen]] = {}
    written: set[int] = set()

    def script(tensors: Sequence[torch.Tensor]) -> list[Any]:
        calls = []
        for _ in range(_MAX_CALLS):
            calls.append(exporter.call([x.clone() for x in tensors]))
            written.update(calls[-1].written)
            new = [x for x in calls[0].watch.snapshot.changed_cells() if x not in history]
            for cell in (*history, *new):
                history.setdefault(cell, []).append(_Seen.of(cell))
            if not new:
                break
        return [result for call in calls for result in call.results]

    program = decomposed(exporter.export(script, inputs, free), converters)
    snapshot, weights = Snapshot.of(exporter.model, PYTORCH), state_of(program)
    memory = {memory_of(weights[target]) for target in written_targets(program)}
    written.update(
        key
        for key, (_, item) in snapshot.reached.items()
        if issubclass(type(item), torch.Tensor) and memory_of(item) in memory
    )
    in_place = snapshot.cells_holding(written)
    history |= {cell: [_Seen.of(cell)] * 2 for cell in in_place if cell not in history}
    return _classified(history, in_place, set(exporter.tensors))


def _classified(
    history: Mapping[Cell, Sequence[_Seen]], in_place: Collection[Cell], taken: set[str]
) -> Survey:
    inner = {id(x) for cell in history for x in Contents.of(cell.get()).containers}
    varying, settling, formless = list[Form](), list[Form](), list[str]()
    axes: dict[object, Dim] = {}
    for cell, seen in history.items():
        if id(cell.owner) in inner:
            continue
        if len(seen) > 1 and (
            form := _form(cell, seen[-2].contents, seen[-1].contents, taken, axes)
        ):
            (varying if cell in in_place or seen[-1].differs(seen[-2]) else settling).append(form)
        else:
            formless.append(cell.path)
    return Survey(varying, settling, formless)


def _form(
    cell: Cell, earlier: Contents, later: Contents, taken: set[str], axes: dict[object, Dim]
) -> Form | None:
    """The form of two values in a row. Axes that have grown alike get one name from `axes`."""
    if earlier.spec != later.spec:
        return None
    leaves: list[object] = []
    for key, old, new in zip(later.keys, earlier.leaves, later.leaves, strict=True):
        if is_same(old, new) and not isinstance(new, (torch.Tensor, *NUMBERS)):
            leaves.append(new)
            continue
        name = cell.path + key or "state"
        while name in taken:
            name += "'"
        if (slot := Slot.like(name, new)) is None or not slot.takes(old):
            return None
        taken.add(name)
        if slot.kind is torch.Tensor:
            shape = tuple(_dims(name, old.shape, new.shape, axes))
            slot = dataclasses.replace(slot, shape=shape, example=tuple(map(_example, old.shape)))
        leaves.append(slot)
    return Form(cell, later.spec, leaves)


def _dims(
    name: str, earlier: Sequence[Any], later: Sequence[Any], axes: dict[object, Dim]
) -> Iterator[Dim]:
    for axis, (old, new) in enumerate(zip(earlier, later, strict=True)):
        if (sizes := (str(old), str(new)))[0].isdecimal() and sizes[0] == sizes[1]:
            yield int(sizes[0])
        else:
            yield axes.setdefault(sizes, Symbol(f"{name}.{axis}"))


def _example(size: Any) -> int:
    """A size that data decides has no example."""
    return int(size.node.hint or 0) if isinstance(size, torch.SymInt) else int(size)
