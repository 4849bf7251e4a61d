"""File sniffing: a .ferrule file, and what a download or a copy may leave in place of a model."""

from __future__ import annotations

import contextlib
import os
import re
from pathlib import Path

MAGIC, SUFFIX = b"\x89FERRULE", ".ferrule"

HEAD_SIZE = 128
"""How many of a file's first bytes tell."""

_BY_START = {
    rb"version https://git-lfs": "a Git LFS pointer; `git lfs pull` fetches the real file",
    rb"<!doctype html|<html[\s>]": "a web page; download the raw file",
    rb"<error>\s*<code>": "a server's error message; download the file again",
    rb"\x00\x05\x16\x07": "macOS's record of a file; the file has that name without its `._`",
}
_PREAMBLE = rb"(?:\xef\xbb\xbf)?\s*(?:<\?xml[^>]*>\s*)?"


def is_saved(source: object) -> bool:
    """Whether a source is a .ferrule file or its bytes, by its first bytes or else by its name."""
    if isinstance(source, (bytes, bytearray, memoryview)):
        return bytes(source[: len(MAGIC)]) == MAGIC
    if not isinstance(source, (str, os.PathLike)):
        return False
    path = Path(os.fsdecode(source))
    with contextlib.suppress(OSError, ValueError):
        if path.is_file():  # reading a pipe would use up what is in it
            with path.open("rb") as file:
                if file.read(len(MAGIC)) == MAGIC:
                    return True
    return path.suffix.lower() == SUFFIX


def sniff_non_model(head: bytes) -> str | None:
    """What a file that starts so is, if it is plainly no model: the words that follow "it is"."""
    for start, what in _BY_START.items():
        if re.match(b"%s(?:%s)" % (_PREAMBLE, start), head, re.IGNORECASE):
            return what
    return None if head else "empty"
