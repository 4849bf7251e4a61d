"""Attributes whose value is one of a few names."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TypeVar

from ferrule import UnsupportedError

_T = TypeVar("_T")


def choose(attribute: str, value: str, meanings: Mapping[str, _T]) -> _T:
    """What `value` means, if it is one of those that `attribute` can have."""
    if value not in meanings:
        raise UnsupportedError(f"{attribute} is {value!r}, not one of {', '.join(meanings)}")
    return meanings[value]
