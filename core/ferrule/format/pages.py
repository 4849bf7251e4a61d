"""Memory to read weights into."""

from __future__ import annotations

import contextlib
import errno
import mmap
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:  # pages are faulted in while the IR is imported
    from ferrule.ir import Array

HUGE_PAGE = 2**21


class _Mapping(mmap.mmap):
    """That of some `Pages`, and so no caller's."""


class Pages:
    """Bytes that take memory once they are written, and can give it back piece by piece.

    They are in huge pages where the system has those, as faults cost more than the reading.
    """

    def __init__(self, size: int) -> None:
        try:
            self._memory = _Mapping(-1, size, access=mmap.ACCESS_COPY)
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


def is_whole_reading(array: Array) -> bool:
    """Whether it is, in order, all of an array that was read into `Pages`, which none changes."""
    whole = _whole(array)
    return _was_read(whole) and array.flags.c_contiguous and array.nbytes == whole.nbytes


def is_private(array: Array) -> bool:
    """Whether its memory can be reached only through the array of which it is a view."""
    whole = _whole(array)
    return whole.flags.owndata or _was_read(whole)


def _whole(array: Array) -> Array:
    return array.base if isinstance(array.base, np.ndarray) else array


def _was_read(whole: Array) -> bool:
    source: object = whole.base
    return isinstance(source, memoryview) and isinstance(source.obj, _Mapping)
