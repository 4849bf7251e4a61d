"""Where a model's bytes are: in memory, in its file, or in external data files beside that.

Nothing is mapped and no file stays open, so a file that changes later cannot harm the process. Each
read checks that its file is still the one that was first seen, so two models are never mixed.
"""

from __future__ import annotations

import contextlib
import io
import os
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath
from typing import BinaryIO

import numpy as np

from ferrule import ModelError
from ferrule.frontend import BulkReader, printable, quoted, screen_file
from ferrule.ir import Array, DType


class Storage:
    """Some bytes, or a file as it is now, from which arrays can be read."""

    def __init__(self, source: Path | bytes) -> None:
        self._source = source.absolute() if isinstance(source, Path) else source
        self._kept = source if isinstance(source, bytes) else None
        self._neighbors: dict[str, Storage] = {}
        if isinstance(source, Path):
            status = source.stat()
            self.name, self.size = printable(source.name), status.st_size
            self._identity = _identity(status)
        else:
            self.name, self.size = "the model", len(source)

    @property
    def path(self) -> Path | None:
        """The file, if it is one."""
        return self._source if isinstance(self._source, Path) else None

    @contextlib.contextmanager
    def open(self) -> Iterator[BinaryIO]:
        """The bytes as a file. It is an error if they prove to have changed."""
        if self._kept is not None:
            yield io.BytesIO(self._kept)
            return
        assert isinstance(self._source, Path)
        try:
            with self._source.open("rb") as file:
                try:
                    yield file
                finally:
                    if _identity(os.fstat(file.fileno())) != self._identity:
                        raise self._changed()
        except OSError as error:
            raise ModelError(f"cannot read {self.name}: {error.strerror}") from None

    def read(self, offset: int, count: int, dtype: DType, bulk: BulkReader | None = None) -> Array:
        """`count` elements, straight into an array: now, or when `bulk` finishes."""
        end = offset + count * dtype.itemsize
        if end > self.size:
            raise ModelError(f"its data ends at byte {end}, but {self.name} has {self.size} bytes")

        def fill(start: int, target: memoryview) -> None:
            with self.open() as file:
                assert isinstance(file, io.BufferedIOBase)
                file.seek(offset + start)
                if file.readinto(target) != target.nbytes:
                    raise self._changed()

        if bulk is not None:
            return bulk.array(count, dtype, fill)
        array = np.empty(count, dtype)
        fill(0, array.view(np.uint8).data)
        return array

    def total_size(self) -> int:
        """The bytes of this and of the neighbours that have been asked for."""
        return self.size + sum(item.size for item in self._neighbors.values())

    def keep(self) -> None:
        """Take those bytes into memory, so that it no longer matters what becomes of the files."""
        for storage in (self, *self._neighbors.values()):
            with storage.open() as file:
                data = file.read()
            storage._kept = data

    def neighbor(self, location: str) -> Storage:
        """The external data file that this model's file calls `location`, as it first was."""
        if not isinstance(self._source, Path):
            raise needs_a_path(location)
        if location not in self._neighbors:
            path = _locate(self._source, location)
            if path.stat().st_size:  # a tensor with no elements has an empty file
                screen_file(path, location)
            with self.open():  # the data is this model's only while the model's file is the same
                found = Storage(path)
            self._neighbors[location] = found
        return self._neighbors[location]

    def _changed(self) -> ModelError:
        return ModelError(f"{self.name} changed while it was being read")


def needs_a_path(location: str) -> ModelError:
    """The error for external data in a model that is in memory."""
    return ModelError(
        f"its data is in the external file {quoted(location)}, "
        "which can be found only if the model is given as a path"
    )


def _identity(status: os.stat_result) -> tuple[int, ...]:
    """A writer can set the time of modification back, as `cp -p` does, but not that of change."""
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _locate(model: Path, location: str) -> Path:
    """Find a data file in the model's folder, as that was given or as the model's links resolve.

    Both count because, in Hugging Face's cache, a model and its data are links that stand side by
    side and point into one other folder.
    """
    outside = ModelError(f"its external data {quoted(location)} is outside the model's folder")
    portable = PureWindowsPath(os.path.normpath(location))  # it knows the roots of every system
    if portable.anchor or ".." in portable.parts:
        raise outside
    folders = [model.parent.resolve(), model.resolve().parent]
    for folder in folders:
        if os.path.isfile(folder / location):  # noqa: PTH113 (this one raises for no name)
            found = (folder / location).resolve()
            if not any(map(found.is_relative_to, folders)):
                raise outside
            return found
    raise ModelError(
        f"its external data {quoted(location)} is not a file in {printable(str(model.parent))}"
    )
