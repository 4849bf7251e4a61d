"""Writing a file so that it is either whole or as it was."""

from __future__ import annotations

import contextlib
import errno
import io
import os
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from ferrule.errors import DeviceError, InputError, quoted

_DESCRIPTORS = Path("/proc/self/fd")


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path`, with its permissions, if the block ends without error.

    A symbolic link is followed. A pipe, a device or standard output is written to, never replaced.
    """
    try:
        if is_standard_output(path):  # a shell may have pointed it at the end of a file
            opened = _streamed(os.fdopen(os.dup(1), "wb"))
        elif path.exists() and not path.is_file():
            opened = _streamed(path.open("wb"))
        else:
            opened = _drafted(Path(os.path.realpath(path)))
        with opened as file:
            yield file
    except OSError as error:
        failure = DeviceError if error.errno in (errno.ENOSPC, errno.EDQUOT) else InputError
        raise failure(f"cannot write {quoted(str(path))}: {error.strerror or error}") from None


def is_standard_output(path: Path | None) -> bool:
    """Whether a file, such as /dev/stdout, is where the process prints."""
    with contextlib.suppress(OSError):
        return path is not None and os.path.samestat(path.stat(), os.fstat(1))
    return False


class _Stream(io.RawIOBase):
    """A file that only goes forward. /dev/null, for one, would pretend to seek."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file

    def writable(self) -> bool:
        return True

    def write(self, data: Any, /) -> int:
        return self._file.write(data)


@contextlib.contextmanager
def _streamed(file: IO[bytes]) -> Iterator[IO[bytes]]:
    with file, io.BufferedWriter(_Stream(file)) as stream:
        yield stream


@contextlib.contextmanager
def _drafted(path: Path) -> Iterator[IO[bytes]]:
    """Where it can, the draft has no name until it is whole, so no signal can leave it behind."""
    draft = path.with_name(f".ferrule-{os.urandom(8).hex()}.tmp")
    try:
        unnamed = _unnamed_file(path.parent)
        with unnamed or draft.open("xb") as file:
            with contextlib.suppress(FileNotFoundError):
                mode = stat.S_IMODE(path.stat().st_mode)
                os.fchmod(file.fileno(), mode) if unnamed else draft.chmod(mode)
            yield file
            file.flush()
            os.fsync(file.fileno())  # or a power cut could leave the new name without its bytes
            if unnamed:
                with contextlib.suppress(FileExistsError):
                    _link(file, path)
                    return
                _link(file, draft)  # only a rename can take a name that is in use
        draft.replace(path)  # once it is closed, as Windows needs
    finally:
        draft.unlink(missing_ok=True)


def _unnamed_file(folder: Path) -> IO[bytes] | None:
    """Linux has such files, on most local file systems."""
    if hasattr(os, "O_TMPFILE") and _DESCRIPTORS.is_dir():
        with contextlib.suppress(OSError):
            return os.fdopen(os.open(folder, os.O_TMPFILE | os.O_WRONLY, 0o666), "wb")
    return None


def _link(file: IO[bytes], path: Path) -> None:
    # An absolute path leaves `src_dir_fd` unused, but without one Python would not follow the link.
    os.link(_DESCRIPTORS / str(file.fileno()), path, src_dir_fd=file.fileno(), follow_symlinks=True)
