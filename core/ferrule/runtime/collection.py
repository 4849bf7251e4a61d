"""Keeping Python's collector of cycles out of the way while a model is compiled."""

from __future__ import annotations

import contextlib
import gc
from collections.abc import Iterator

_NEW_OBJECTS = 200_000
"""So many may pile up between two collections, which bounds the garbage to some tens of MB."""


@contextlib.contextmanager
def collecting_seldom() -> Iterator[None]:
    """Compiling makes many objects that last, which by default are searched again and again.

    The setting is the process's. Of several threads, the one that raised it puts it back.
    """
    threshold, *older = gc.get_threshold()
    if not 0 < threshold < _NEW_OBJECTS:
        yield
        return
    gc.set_threshold(_NEW_OBJECTS, *older)
    try:
        yield
    finally:
        gc.set_threshold(threshold, *older)
