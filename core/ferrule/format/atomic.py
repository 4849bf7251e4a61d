"""Writing a file so that it is either whole or as it was."""

from __future__ import annotations

import contextlib
import errno
import os
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from ferrule.errors import DeviceError, InputError, quoted


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path`, with its permissions, if the block ends without error.

    A symbolic link is followed. A pipe or a device is written to, never replaced.
    """
    try:
        is_special = path.exists() and not path.is_file()
        with path.open("wb") if is_special else _drafted(Path(os.path.realpath(path))) as file:
            yield file
    except OSError as error:
        failure = DeviceError if error.errno in (errno.ENOSPC, errno.EDQUOT) else InputError
        raise failure(f"cannot write {quoted(str(path))}: {error.strerror or error}") from None


@contextlib.contextmanager
def _drafted(path: Path) -> Iterator[IO[bytes]]:
    draft = path.with_name(f".ferrule-{os.urandom(8).hex()}.tmp")
    try:
        with draft.open("xb") as file:
            with contextlib.suppress(FileNotFoundError):
                draft.chmod(stat.S_IMODE(path.stat().st_mode))
            yield file
            file.flush()
            os.fsync(file.fileno())  # or a power cut could leave the new name without its bytes
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
