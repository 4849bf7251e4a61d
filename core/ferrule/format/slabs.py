"""The pages that many weights are read into, of which the first can be faulted in ahead of time.

In a virtual machine, the first write to a huge page can take several times as long as reading a
file into it. Before it reads any weight, `compile` spends tens of milliseconds in Python, and
meanwhile another core can take those faults.
"""

from __future__ import annotations

import contextlib
import mmap
import threading
from collections.abc import Iterator
from contextvars import ContextVar

import numpy as np

from ferrule.format.pages import HUGE_PAGE, Pages

SLAB = 32 * HUGE_PAGE
_STEP = 2 * HUGE_PAGE
"""The bytes that are touched at once, and the fewest that are worth a thread."""


class Slab(Pages):
    """Pages that are handed out from the front, and filled once they have been `settle`d."""

    def __init__(self, size: int) -> None:
        super().__init__(size)
        self._used = 0
        self._is_settled = False
        self._toucher: threading.Thread | None = None

    def take(self, size: int) -> int | None:
        """Where so many more bytes start, if there is room for them."""
        if self._used + size > len(self.data):
            return None
        self._used += size
        return self._used - size

    def prefault(self, size: int) -> None:
        """Start a thread that touches the first so many bytes."""
        thread = threading.Thread(target=self._touch, args=(size,), name="ferrule-prefault")
        thread.start()
        self._toucher = thread

    def settle(self) -> None:
        """End that thread, and give back the huge pages of which nothing has been taken."""
        self._is_settled = True
        if self._toucher is not None:
            self._toucher.join()
            self._toucher = None
            self.release(self._used + -self._used % HUGE_PAGE, len(self.data))

    def _touch(self, size: int) -> None:
        data = np.frombuffer(self.data, np.uint8)[:size]
        for start in range(0, data.size, _STEP):
            if not self._is_settled:
                data[start : start + _STEP : mmap.PAGESIZE] = 0  # NumPy releases the GIL


_prefaulted: ContextVar[list[Slab] | None] = ContextVar("prefaulted", default=None)


@contextlib.contextmanager
def prefaulting(size: int) -> Iterator[None]:
    """Meanwhile, have the next slab made ready for about so many bytes."""
    if size < _STEP:
        yield
        return
    slab = Slab(SLAB)
    token = _prefaulted.set([slab])
    try:
        with contextlib.suppress(RuntimeError):  # no thread can start
            slab.prefault(size)
        yield
    finally:
        _prefaulted.reset(token)
        slab.settle()


def next_slab() -> Slab:
    """One of `SLAB` bytes."""
    waiting = _prefaulted.get()
    return waiting.pop() if waiting else Slab(SLAB)
