"""Room on Python's stack for a tracer's deep calls.

CPython keeps frames in chunks of 16 KB, and gives a chunk back to the system as soon as its first
frame returns. A tracer crosses such borders thousands of times a second, which takes a tenth of its
time. A very large frame gets a chunk of twice its size, and the frames beneath it share the rest.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

_T = TypeVar("_T")


def with_room(function: Callable[[], _T]) -> _T:
    """Call a function from such a frame."""
    return function()


with_room.__code__ = with_room.__code__.replace(co_stacksize=2**15)
