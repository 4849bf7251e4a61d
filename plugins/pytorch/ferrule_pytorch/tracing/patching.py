"""Changing what a shared function does, for one thread only."""

from __future__ import annotations

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator
from typing import Any


@contextlib.contextmanager
def patched(owner: object, name: str, replacement: Callable[..., Any]) -> Iterator[None]:
    """Have this thread's calls go to `replacement`, with the original as its first argument."""
    original, thread = getattr(owner, name), threading.get_ident()
    is_own = name in vars(owner)

    @functools.wraps(original)
    def dispatch(*arguments: Any, **keywords: Any) -> Any:
        if threading.get_ident() == thread:
            return replacement(original, *arguments, **keywords)
        return original(*arguments, **keywords)

    setattr(owner, name, dispatch)
    try:
        yield
    finally:
        if is_own:
            setattr(owner, name, original)
        else:
            delattr(owner, name)
