"""Numbering a schedule's registers, symbols and sites, and handing it to the runtime.

A storage that only one segment names is a temporary in the arena. Any other lives in a register,
which is cleared after its last reader.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

from ferrule import _native
from ferrule._native import BufferKind
from ferrule.ir import Symbol
from ferrule.ir.dtypes import dtype_name
from ferrule.ir.graph import Check
from ferrule.targets.schedule import Action, Schedule, Segment, Site
from ferrule.targets.size_code import SizeCode
from ferrule.targets.views import Cell, Storage, View

_Key = TypeVar("_Key", bound=Hashable)
_NO_SITE = -1


@dataclass(frozen=True)
class NativeSegment:
    """A segment as the runtime has it, with its symbols in the order that it takes their values."""

    segment: _native.Segment
    symbols: Sequence[Symbol]


class Assembly(NamedTuple):
    """An executor, what the sites in its errors and timings stand for, and its segments."""

    executor: _native.Executor
    sites: Sequence[Site | Check]
    segments: Mapping[Segment, NativeSegment]


def assemble(schedule: Schedule, load, device: _native.Device, threads: int) -> Assembly:
    """Hand a schedule to the runtime."""
    assembler = _Assembler(schedule)
    assembler.load = load
    body, _ = assembler.block(schedule)
    executor = _native.Executor(
        body, len(assembler.registers), len(assembler.symbols), threads, device
    )
    return Assembly(executor, assembler.sites, assembler.segments)


class _Numbering(dict[_Key, int], Generic[_Key]):
    """Gives each key the next number when it is first looked up."""

    def __missing__(self, key: _Key) -> int:
        return self.setdefault(key, len(self))

    def of(self, keys: Iterable[_Key]) -> list[int]:
        return [self[key] for key in keys]


class _Assembled(NamedTuple):
    action: _native.Action
    inputs: list[Cell]
    outputs: list[Cell]
    captures: list[Cell]
    site: int


class _Assembler:
    def __init__(self, schedule: Schedule) -> None:
        self.registers: _Numbering[Cell] = _Numbering()
        self.symbols: _Numbering[Symbol] = _Numbering()
        self.sites: list[Site | Check] = []
        self.segments: dict[Segment, NativeSegment] = {}
        self._mentions = Counter(_mentions(schedule))
        self._written: set[Cell] = set()

    def block(self, schedule: Schedule) -> tuple[_native.Block, list[Cell]]:
        """The block, and the cells from outside it that it reads."""
        self._written.update(schedule.parameters)
        steps = [
            self._segment(s) if isinstance(s, Segment) else self._action(s) for s in schedule.steps
        ]
        own = {*schedule.parameters, *(cell for step in steps for cell in step.outputs)}
        end = len(steps)
        last_uses = dict.fromkeys(schedule.parameters, end)
        for index, step in enumerate(steps):
            last_uses |= dict.fromkeys([*step.inputs, *step.outputs, *step.captures], index)
        last_uses |= dict.fromkeys(schedule.results, end)
        expiring: list[list[int]] = [[] for _ in range(end + 1)]
        for cell, index in last_uses.items():
            if cell in own:
                expiring[index].append(self.registers[cell])
        number = self.registers.of
        native = [
            _native.Step(
                step.action, number(step.inputs), number(step.outputs), expiring[index], step.site
            )
            for index, step in enumerate(steps)
        ]
        block = _native.Block(
            number(schedule.parameters), native, number(schedule.results), expiring[end]
        )
        return block, [cell for cell in last_uses if cell not in own]

    def _action(self, action: Action) -> _Assembled:
        regions = [self.block(region) for region in action.regions]
        self._written.update(action.outputs)
        native = action.make(*self.symbols.of(action.binds), *(block for block, _ in regions))
        captures = [cell for _, cells in regions for cell in cells]
        return _Assembled(
            native, list(action.inputs), list(action.outputs), captures, self._site(action.site)
        )

    def _segment(self, segment: Segment) -> _Assembled:
        code = SizeCode()
        storages: _Numbering[Storage] = _Numbering()

        def view(v: View) -> _native.View:
            return _native.View(
                storages[v.storage],
                dtype_name(v.dtype),
                code.slot(v.offset),
                code.slots(v.shape),
                code.slots(v.strides),
            )

        checks = [
            _native.Check(code.slot(c.condition), code.slots(c.dims()), self._site(c))
            for c in segment.checks
        ]
        calls = [
            _native.Call(
                self.load(c.kernel),
                len(c.results),
                [*map(view, c.results), *map(view, c.operands)],
                code.slots(c.parameters),
                self._site(c.site),
            )
            for c in segment.calls
        ]
        kinds = {storage: self._kind(storage) for storage in storages}
        self._written.update(storages)
        buffers = [
            _native.Buffer(kind, dtype_name(s.dtype), code.slots(s.shape), s.constant)
            for s, kind in kinds.items()
        ]
        native = _native.Segment(
            self.symbols.of(code.symbols), code.instructions, checks, buffers, calls
        )
        self.segments[segment] = NativeSegment(native, code.symbols)
        inputs: list[Cell] = [
            storage for storage, kind in kinds.items() if kind is BufferKind.ARGUMENT
        ]
        outputs: list[Cell] = [
            storage for storage, kind in kinds.items() if kind is BufferKind.RESULT
        ]
        return _Assembled(native, inputs, outputs, [], _NO_SITE)

    def _kind(self, storage: Storage) -> BufferKind:
        if storage.constant is not None:
            return BufferKind.CONSTANT
        if storage in self._written:
            return BufferKind.ARGUMENT
        return BufferKind.RESULT if self._mentions[storage] > 1 else BufferKind.TEMPORARY

    def _site(self, site: Site | Check) -> int:
        self.sites.append(site)
        return len(self.sites) - 1


def _mentions(schedule: Schedule) -> Iterator[Cell]:
    """Each cell, once for every step or list of results that names it."""
    yield from schedule.results
    for step in schedule.steps:
        if isinstance(step, Segment):
            yield from {
                view.storage for call in step.calls for view in (*call.results, *call.operands)
            }
        else:
            yield from step.inputs
            for region in step.regions:
                yield from _mentions(region)
