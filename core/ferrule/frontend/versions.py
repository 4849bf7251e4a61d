"""Noticing that the files of a model were overwritten between one read and the next."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from ferrule.errors import ModelError, printable


class FileVersions:
    """The files of one model, as they are now. Make it before reading any of them."""

    def __init__(self, paths: Iterable[Path]) -> None:
        self._versions = {_resolved(path): _version(path) for path in paths}

    @contextlib.contextmanager
    def reading(self, *paths: Path) -> Iterator[None]:
        """Raise `ModelError` if by the end of the block one of these, or of all, has changed.

        That takes the place of any error of the block, which the change may well have caused.
        """
        try:
            yield
        finally:
            for path in [*map(_resolved, paths)] or self._versions:
                if _version(path) != self._versions.get(path):
                    name = printable(f"{path.parent.name}/{path.name}")
                    raise ModelError(f"{name} changed while the model was being read") from None


def _resolved(path: Path) -> Path:
    return Path(os.path.realpath(path))  # unlike `resolve`, it takes a loop of links


def _version(path: Path) -> tuple[int, ...] | None:
    """A writer can set the time of modification back, as `cp -p` does, but not that of change."""
    try:
        status = path.stat()
    except (OSError, ValueError):
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
