"""Compiled kernels on disk, for any number of processes at once.

An entry is named by a digest of all that went into it, appears whole or not at all, and starts with
a digest of its own. The cache only saves time, so one that cannot be used is passed over.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
from collections.abc import Callable
from pathlib import Path

from ferrule.errors import FerruleError
from ferrule.format import replacing

_MAX_BYTES = 256 << 20
_DIGEST_BYTES = hashlib.sha256().digest_size
_UNUSABLE = (OSError, RuntimeError, FerruleError)  # the second is for a user with no home


def fetch(key: str, make: Callable[[], bytes]) -> bytes:
    """The entry for `key`, which is made and kept if it is missing or damaged."""
    with contextlib.suppress(*_UNUSABLE):
        stored = _path(key).read_bytes()
        digest, content = stored[:_DIGEST_BYTES], stored[_DIGEST_BYTES:]
        if digest == hashlib.sha256(content).digest():
            with contextlib.suppress(OSError):
                os.utime(_path(key))
            return content
    content = make()
    with contextlib.suppress(*_UNUSABLE):
        _path(key).parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with replacing(_path(key)) as file:
            file.write(hashlib.sha256(content).digest() + content)
        _trim(_path(key).parent)
    return content


def _path(key: str) -> Path:
    root = os.environ.get("FERRULE_CACHE") or Path(
        os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "ferrule"
    )
    return Path(root, "cuda", f"{key}.kernels")


def _trim(folder: Path) -> None:
    """Remove the entries that were used longest ago, beyond the limit."""
    entries = [(path.stat(), path) for path in folder.glob("*.kernels")]
    total = 0
    for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime):
        total += status.st_size
        if total > _MAX_BYTES:
            path.unlink(missing_ok=True)
