"""Numbering a schedule's registers, symbols and sites, and handing it to the runtime.

A storage that only one segment names is a temporary in the arena. Any other lives in a register,
which is cleared as its last reader starts. That reader is then the one holder of the value, and
may change it in place.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from typing import Generic, NamedTuple, TypeVar

from ferrule import _native
from ferrule._native import BufferKind
from ferrule.frozen import frozen
from ferrule.ir import Symbol
from ferrule.ir.dtypes import dtype_name
from ferrule.ir.nodes import Check
from ferrule.targets.schedule import Action, Schedule, Segment, Site
from ferrule.targets.size_code import SizeCode
from ferrule.targets.views import Cell, Storage, View

_Key = TypeVar("_Key", bound=Hashable)
_NO_SITE = -1


@frozen
class NativeSegment:
    """A segment as the runtime has it, with its symbols in the order that it takes their values."""

    segment: _native.Segment
    symbols: Sequence[Symbol]


class Assembly(NamedTuple):
    """An executor, what the sites in its errors and timings stand for, and its segments."""

    executor: _native.Executor
    sites: Sequence[Site | Check]
    segments: Mapping[Segment, NativeSegment]


def assemble(
    schedule: Schedule,
    loader: _native.KernelLoader,
    device: _native.Device,
    threads: int,
    *,
    draws: bool,
) -> Assembly:
    """Hand a schedule to the runtime, which loads its kernels. One that `draws` has a random op."""
    assembler = _Assembler(schedule, loader)
    body = assembler.block(schedule)
    program = _native.Program(len(assembler.registers), len(assembler.symbols), draws, body)
    executor = _native.Executor(program, threads, device)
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
    site: int


class _Assembler:
    def __init__(self, schedule: Schedule, loader: _native.KernelLoader) -> None:
        self._loader = loader
        self.registers: _Numbering[Cell] = _Numbering()
        self.symbols: _Numbering[Symbol] = _Numbering()
        self.sites: list[Site | Check] = []
        self.segments: dict[Segment, NativeSegment] = {}
        self._mentions = Counter(schedule.mentions())
        self._written: set[Cell] = set()

    def block(self, schedule: Schedule, inherited: Collection[Cell] = ()) -> _native.Block:
        """`inherited` are cells of an outer block that this one is the last to read."""
        self._written.update(schedule.parameters)
        own = {*inherited, *schedule.parameters}
        expiring = _last_uses(schedule, [*inherited, *schedule.parameters])
        number = self.registers.of
        steps = []
        for step, cells in zip(schedule.steps, expiring[:-1], strict=True):
            if isinstance(step, Segment):
                assembled, passed_on = self._segment(step), []
            else:
                captured = set(step.captures())
                passed_on = [cell for cell in cells if cell in own and cell in captured]
                assembled = self._action(step, passed_on)
            own.update(assembled.outputs)
            own.difference_update(passed_on)
            steps.append(
                _native.Step(
                    assembled.action,
                    number(assembled.inputs),
                    number(assembled.outputs),
                    number(cell for cell in cells if cell in own),
                    assembled.site,
                )
            )
        held = [cell for cell in expiring[-1] if cell in own]
        return _native.Block(
            number(schedule.parameters), steps, number(schedule.results), number(held)
        )

    def _action(self, action: Action, passed_on: Collection[Cell]) -> _Assembled:
        regions = [self.block(region, passed_on) for region in action.regions]
        self._written.update(action.outputs)
        native = action.make(*self.symbols.of(action.binds), *regions)
        return _Assembled(
            native, list(action.inputs), list(action.outputs), self._site(action.site)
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
                c.kernel.name,
                c.kernel.native_attributes(),
                len(c.results),
                list(map(view, c.views)),
                code.slots(c.parameters),
                self._site(c.site),
                c.takes_over,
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
            self.symbols.of(code.symbols), code.instructions, checks, buffers, calls, self._loader
        )
        self.segments[segment] = NativeSegment(native, code.symbols)
        inputs: list[Cell] = [
            storage for storage, kind in kinds.items() if kind is BufferKind.ARGUMENT
        ]
        outputs: list[Cell] = [
            storage for storage, kind in kinds.items() if kind is BufferKind.RESULT
        ]
        return _Assembled(native, inputs, outputs, _NO_SITE)

    def _kind(self, storage: Storage) -> BufferKind:
        if storage.constant is not None:
            return BufferKind.CONSTANT
        if storage in self._written:
            return BufferKind.ARGUMENT
        return BufferKind.RESULT if self._mentions[storage] > 1 else BufferKind.TEMPORARY

    def _site(self, site: Site | Check) -> int:
        self.sites.append(site)
        return len(self.sites) - 1


def _last_uses(schedule: Schedule, given: Iterable[Cell]) -> list[list[Cell]]:
    """For each step, and then for the block's end, the cells that nothing later needs.

    What a loop's body reads is needed until the step after the loop.
    """
    end = len(schedule.steps)
    last = dict.fromkeys(given, end)
    for index, step in enumerate(schedule.steps):
        if isinstance(step, Segment):
            last |= dict.fromkeys(step.mentions(), index)
        else:
            last |= dict.fromkeys([*step.inputs, *step.outputs], index)
            last |= dict.fromkeys(step.captures(), index + step.loops)
    last |= dict.fromkeys(schedule.results, end)
    cells: list[list[Cell]] = [[] for _ in range(end + 1)]
    for cell, index in last.items():
        cells[index].append(cell)
    return cells
