"""File sniffing: what a download or a copy may leave in the place of a model or of its weights."""

from __future__ import annotations

import re

HEAD_SIZE = 128
"""How many of a file's first bytes tell."""

_BY_START = {
    rb"version https://git-lfs": "a Git LFS pointer; `git lfs pull` fetches the real file",
    rb"<!doctype html|<html[\s>]": "a web page; download the raw file",
    rb"<error>\s*<code>": "a server's error message; download the file again",
    rb"\x00\x05\x16\x07": "macOS's record of a file; the file has that name without its `._`",
}
_PREAMBLE = rb"(?:\xef\xbb\xbf)?\s*(?:<\?xml[^>]*>\s*)?"


def sniff_non_model(head: bytes) -> str | None:
    """What a file that starts so is, if it is plainly no model: the words that follow "it is"."""
    for start, what in _BY_START.items():
        if re.match(b"%s(?:%s)" % (_PREAMBLE, start), head, re.IGNORECASE):
            return what
    return None if head else "empty"
