"""Changing what a shared function does, for one thread only."""

from __future__ import annotations

import contextlib
import functools
import gc
import threading
from collections.abc import Callable, Iterator
from types import FunctionType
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


@contextlib.contextmanager
def overriding(kind: type, name: str, descriptor: object) -> Iterator[None]:
    """Give a class's instances an attribute that `setattr` would apply to the class itself."""
    (table,) = gc.get_referents(vars(kind))  # what the read-only view shows
    table[name] = descriptor
    kind.__doc__ = kind.__doc__  # any assignment empties Python's caches of the class's attributes
    try:
        yield
    finally:
        del table[name]
        kind.__doc__ = kind.__doc__


@contextlib.contextmanager
def rerouted(function: Any, replacement: Callable[..., Any]) -> Iterator[None]:
    """`patched`, for a function that others may have imported by name: its code is replaced."""
    code, defaults, thread = function.__code__, function.__kwdefaults__, threading.get_ident()
    original = FunctionType(code, function.__globals__, argdefs=function.__defaults__)
    original.__kwdefaults__ = defaults

    def dispatch(*arguments: Any, **keywords: Any) -> Any:
        if threading.get_ident() == thread:
            return replacement(original, *arguments, **keywords)
        return original(*arguments, **keywords)

    function.__kwdefaults__ = {**(defaults or {}), "_dispatch": dispatch}
    function.__code__ = _relay.__code__
    try:
        yield
    finally:
        function.__code__ = code
        function.__kwdefaults__ = defaults


def _relay(*arguments: Any, _dispatch: Callable[..., Any], **keywords: Any) -> Any:
    return _dispatch(*arguments, **keywords)
