"""Memory to read weights into."""

from __future__ import annotations

import contextlib
import errno
import mmap

HUGE_PAGE = 2**21


class Pages:
    """Bytes that take memory once they are written, and can give it back piece by piece.

    They are in huge pages where the system has those, as faults cost more than the reading.
    """

    def __init__(self, size: int) -> None:
        try:
            self._memory = mmap.mmap(-1, size, access=mmap.ACCESS_COPY)
        except OSError as error:
            raise MemoryError if error.errno == errno.ENOMEM else error from None
        with contextlib.suppress(AttributeError, OSError):
            self._memory.madvise(mmap.MADV_HUGEPAGE)
        self.data = memoryview(self._memory)

    def release(self, start: int, end: int) -> None:
        """Give back the memory of bytes that will not be read again."""
        start, end = start + -start % mmap.PAGESIZE, end - end % mmap.PAGESIZE
        if start < end:
            with contextlib.suppress(AttributeError, OSError):  # the memory may be locked
                self._memory.madvise(mmap.MADV_DONTNEED, start, end - start)
