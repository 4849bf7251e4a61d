"""A file's bytes, in memory that nothing else can change.

A file is never mapped. Were it cut short, the next read of the mapping would end the process with
SIGBUS, and were it overwritten, bytes could change after their checksum had been checked.
"""

from __future__ import annotations

import io
import mmap
import os
import threading
from typing import IO

from ferrule.errors import ModelError
from ferrule.format.pages import Pages

_CHANGED = "it changed while it was being read"


class Snapshot:
    """Bytes that are in memory already. `data` is all of them."""

    def __init__(self, data: memoryview) -> None:
        self.data = data

    def fetch(self, start: int, end: int) -> memoryview:
        """Some of `data`, which may be used only once it has been fetched."""
        return self.data[start:end]

    def confirm(self) -> None:
        """Raise `ModelError` unless all that was fetched came from one version of the file."""

    def release(self, start: int, end: int) -> None:
        """Give back the memory of bytes that will not be read again."""


class FileSnapshot(Snapshot):
    """A regular file that is not empty. It must stay open until `confirm` has been called."""

    def __init__(self, file: IO[bytes]) -> None:
        self._descriptor, self._seeking = file.fileno(), threading.Lock()
        self._version = self._current_version()
        self._pages = Pages(self._version[0])
        super().__init__(self._pages.data)

    def fetch(self, start: int, end: int) -> memoryview:
        rest = wanted = self.data[start:end]
        while rest:
            if not (count := self._read_into(rest, start)):
                raise ModelError(_CHANGED)
            rest, start = rest[count:], start + count
        return wanted

    def confirm(self) -> None:
        if self._current_version() != self._version:
            raise ModelError(_CHANGED)

    def release(self, start: int, end: int) -> None:
        self._pages.release(start, end)

    def _current_version(self) -> tuple[int, int, bytes]:
        """A clock may be coarse or set back, so the first bytes count too: they hold a checksum."""
        status, start = os.fstat(self._descriptor), memoryview(bytearray(mmap.PAGESIZE))
        return status.st_size, status.st_mtime_ns, bytes(start[: self._read_into(start, 0)])

    def _read_into(self, target: memoryview, start: int) -> int:
        """Threads read side by side, except on Windows, which reads only at a file's position."""
        if hasattr(os, "preadv"):
            return os.preadv(self._descriptor, [target], start)
        with self._seeking, io.FileIO(self._descriptor, closefd=False) as file:
            file.seek(start)
            return file.readinto(target) or 0
