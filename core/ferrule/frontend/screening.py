"""Refusing what is plainly no model, or no part of one, before a frontend spends time on it."""

from __future__ import annotations

import contextlib
import io
import os
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from ferrule.errors import ModelError, UnsupportedError, printable
from ferrule.format.sniffing import HEAD_SIZE, sniff_non_model
from ferrule.limits import MAX_EXPANDED_BYTES

_ZIP = b"PK\x03\x04"
_USUAL_COMPRESSION = 8


def normalize_source(source: object) -> object:
    """A source as frontends get it."""
    if isinstance(source, (bytes, bytearray, memoryview)):
        source = bytes(source)
        _screen_source(io.BytesIO(source), describe(source))
    elif isinstance(source, (str, os.PathLike)):
        source = Path(os.fsdecode(source))
        if not os.path.isdir(source):  # noqa: PTH112 (this one raises for no name)
            with _opened(source) as file:
                _screen_source(file, describe(source))
    return source


def describe(source: object) -> str:
    """What messages call a source."""
    return printable(source.name or str(source)) if isinstance(source, Path) else "the model"


def screen_file(path: Path, name: str = "") -> None:
    """Raise `ModelError` if a file is unreadable, empty, or what a failed download leaves.

    A source has passed this. A frontend calls it for the other files of a model, with the `name`
    that messages use if that is more than the file's own.
    """
    with _opened(path) as file:
        _refuse_non_model(file.read(HEAD_SIZE), printable(name) or describe(path))


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[BinaryIO]:
    try:
        if path.exists() and not path.is_file():
            raise ModelError(f"{describe(path)} is not a regular file")
        with path.open("rb") as file:
            yield file
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise ModelError(f"cannot read {printable(str(path))}: {reason}") from None


def _refuse_non_model(head: bytes, name: str) -> None:
    if what := sniff_non_model(head):
        raise ModelError(f"{name} is {what}")


def _screen_source(file: BinaryIO, name: str) -> None:
    head = file.read(HEAD_SIZE)
    _refuse_non_model(head, name)
    if head.startswith(_ZIP):
        _screen_archive(file, name)


def _screen_archive(file: BinaryIO, name: str) -> None:
    import zipfile  # noqa: PLC0415 (slow to import, and most sources do without)

    try:
        with zipfile.ZipFile(file) as archive:
            unpacked = sum(member.file_size for member in archive.infolist())
    except (zipfile.BadZipFile, NotImplementedError, OSError, ValueError):
        raise ModelError(f"{name} is a zip archive that is cut short or damaged") from None
    if unpacked > max(MAX_EXPANDED_BYTES, _USUAL_COMPRESSION * file.seek(0, io.SEEK_END)):
        raise UnsupportedError(f"{name} is a small archive that unpacks to {unpacked:,} bytes")
