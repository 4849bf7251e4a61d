"""Hiding a builtin class only from the calls that one thread makes of it.

A function can stand in for `int` in `int(x)`, but not in `dtype=int` or `type(x) is int`. Python
finds a global by comparing keys, so a key can decide where it is found.
"""

from __future__ import annotations

import dis
import functools
import itertools
import sys
import threading
from collections.abc import Collection
from types import CodeType


class Callee(str):
    """A key for a table of globals, which equals its text only where this thread will call that."""

    def __init__(self, _text: str) -> None:
        self._thread = threading.get_ident()

    __hash__ = str.__hash__

    def __eq__(self, other: object) -> bool:
        frame = sys._getframe(1)
        is_called = threading.get_ident() == self._thread and frame.f_lasti in _loads(frame.f_code)
        return is_called and str(self) == other


@functools.lru_cache(maxsize=1024)
def _loads(code: CodeType) -> Collection[int]:
    """Where some code loads a global in order to call it. Python 3.10 does not mark those."""
    return {
        load.offset
        for load, following in itertools.pairwise(dis.get_instructions(code))
        if load.opname == "LOAD_GLOBAL"
        and "NULL" in load.argrepr
        and following.opname != "LOAD_ATTR"
    }
