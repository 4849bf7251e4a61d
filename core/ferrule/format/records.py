"""Reading parsed JSON that nobody vouches for, and the JSON forms of numbers."""

from __future__ import annotations

import math
import reprlib
from collections.abc import Collection, Mapping
from typing import Any, NoReturn, TypeVar

from ferrule.errors import ModelError, UnsupportedError, printable
from ferrule.limits import MAX_FILE_NESTING

_T = TypeVar("_T")
_NAMES = {
    bool: "true or false",
    dict: "an object",
    int: "an integer",
    list: "a list",
    str: "a string",
}


def shown(item: object) -> str:
    """A piece of a file as it appears in a message."""
    return printable(reprlib.repr(item))


def refuse_unknown(what: str, item: object) -> NoReturn:
    """Report a word that only a later release could have written."""
    raise UnsupportedError(f"this Ferrule does not know the {what} {shown(item)}; upgrade Ferrule")


def expect(item: object, kind: type[_T]) -> _T:
    """`item`, which must be exactly of this kind: a boolean is no integer."""
    if type(item) is not kind:
        raise ModelError(f"expected {_NAMES[kind]}, not {shown(item)}")
    return item


def integer(item: object, low: int = -(2**63), high: int = 2**63 - 1) -> int:
    """An integer within inclusive bounds."""
    if not low <= (number := expect(item, int)) <= high:
        raise ModelError(f"expected an integer from {low} to {high}, not {shown(item)}")
    return number


def read_float(item: object) -> float:
    """The inverse of `write_float`."""
    if item in ("nan", "inf", "-inf") or type(item) in (int, float):
        return float(item)  # type: ignore[arg-type]
    raise ModelError(f"expected a number, not {shown(item)}")


def write_float(number: float) -> float | str:
    """A float, or a string for one that JSON lacks."""
    return float(number) if math.isfinite(number) else str(float(number))


def deeper(depth: int) -> int:
    """The next level of nesting."""
    if depth >= MAX_FILE_NESTING:
        raise ModelError(f"it nests more than {MAX_FILE_NESTING} deep")
    return depth + 1


def tagged(item: object, tags: Collection[str]) -> tuple[str, Any]:
    """The key and value of an object that has one of `tags` and nothing else."""
    if len(fields := Record(item, *tags).fields) != 1:
        raise ModelError(f"expected one of {', '.join(tags)}, not {shown(item)}")
    return next(iter(fields.items()))


def without_empty(**fields: object) -> dict[str, Any]:
    """An object for `Record`, which leaves out empty strings, lists and objects."""
    return {key: item for key, item in fields.items() if item not in ("", [], {})}


class Record:
    """A JSON object that has no keys but these. One that is unknown could change its meaning."""

    __slots__ = ("fields",)

    def __init__(self, item: object, *keys: str) -> None:
        self.fields: Mapping[str, Any] = expect(item, dict)
        for key in self.fields:
            if key not in keys:
                refuse_unknown("field", key)

    def __getitem__(self, key: str) -> Any:
        if key not in self.fields:
            raise ModelError(f"{shown(self.fields)} lacks the field {key!r}")
        return self.fields[key]

    def __contains__(self, key: str) -> bool:
        return key in self.fields

    def get(self, key: str, kind: type[_T]) -> _T:
        """A field of this kind, which is empty or false if it is left out."""
        return expect(self.fields[key], kind) if key in self.fields else kind()
