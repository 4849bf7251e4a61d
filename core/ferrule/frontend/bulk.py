"""Reading many weights at once."""

from __future__ import annotations

import mmap
import weakref
from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from ferrule.format.pages import HUGE_PAGE
from ferrule.format.slabs import SLAB, Slab, next_slab
from ferrule.ir import Array, DType
from ferrule.parallel import parallel_map

Fill: TypeAlias = Callable[[int, memoryview], None]
"""Given a place in an array's bytes, it writes those from there on, on any thread."""

_SMALL = 2**16
_TASK = 2 * HUGE_PAGE
"""A thread fills whole huge pages, so that no two fault on the same one."""


class BulkReader:
    """Makes arrays, and fills them all in `finish`, on as many threads as the caller allows.

    Large arrays lie side by side in huge pages, which fill several times as fast as the small pages
    of separate arrays. Each still gives its memory back when the last view of it is dropped.
    """

    def __init__(self) -> None:
        self._slab: Slab | None = None
        self._tasks: dict[tuple[Slab, int], list[tuple[Fill, int, memoryview]]] = {}

    def array(self, count: int, dtype: DType, fill: Fill) -> Array:
        """A vector whose elements must not be used before `finish` has returned."""
        size = count * dtype.itemsize
        if size < _SMALL:
            data = np.empty(size, np.uint8)
            fill(0, data.data)
            return data.view(dtype)
        room = _rounded_up(size, mmap.PAGESIZE)
        slab, start = self._allocate(room)
        for task in range(start // _TASK, (start + size - 1) // _TASK + 1):
            first, last = max(start, task * _TASK), min(start + size, (task + 1) * _TASK)
            piece = fill, first - start, slab.data[first:last]
            self._tasks.setdefault((slab, task), []).append(piece)
        data = np.frombuffer(slab.data, np.uint8, size, start)  # the base of every view of it
        weakref.finalize(data, slab.release, start, start + room).atexit = False
        return data.view(dtype)

    def finish(self) -> None:
        """Fill the arrays."""
        tasks, self._tasks, self._slab = self._tasks, {}, None
        for slab, _ in tasks:
            slab.settle()
        parallel_map(_fill_all, list(tasks.values()))

    def _allocate(self, size: int) -> tuple[Slab, int]:
        if size > SLAB:
            return Slab(_rounded_up(size, HUGE_PAGE)), 0
        while self._slab is None or (start := self._slab.take(size)) is None:
            self._slab = next_slab()
        return self._slab, start


def _fill_all(pieces: list[tuple[Fill, int, memoryview]]) -> None:
    for fill, start, target in pieces:
        fill(start, target)


def _rounded_up(size: int, unit: int) -> int:
    return size + -size % unit
