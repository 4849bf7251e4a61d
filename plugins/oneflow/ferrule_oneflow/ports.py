"""The place of each input and output among a graph's arguments and results.

A job records it only in the names that OneFlow generates for its input and output ops. In
`_Net_0_output.0.0.1_mask`, `0.0.1` is the path through the nested values and `mask` is the last key
on it. Where the last step is into a tuple or a list, a serial number stands in for the key.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ferrule import ModelError
from ferrule.frontend import quoted

_NAME = re.compile(r"_[^.]*_(?:input|output)((?:\.[0-9]{1,4}){2,32})_(.*)", re.DOTALL)


@dataclass(frozen=True, order=True)
class Place:
    """Positions from the outermost value inwards, and the key in the innermost if it is a dict."""

    path: tuple[int, ...]
    key: str

    @classmethod
    def of(cls, op_name: str) -> Place:
        """Where the input or output op of this name stands."""
        if (match := _NAME.fullmatch(op_name)) is None:
            raise ModelError(f"{quoted(op_name)} is not OneFlow's name for an input or an output")
        return cls(tuple(map(int, match[1].split(".")[1:])), "" if match[2].isdigit() else match[2])


def nested_arguments(leaves: Mapping[Place, object]) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """The positional and the keyword arguments that have these leaves."""
    positional, named = (_nested(_below(leaves, index)) for index in (0, 1))
    if isinstance(positional, dict):
        raise ModelError("the graph's positional arguments have keys")
    if not isinstance(named, dict):
        named = {str(index): item for index, item in enumerate(named or ())}
    return positional or (), named


def nested_results(leaves: Mapping[Place, object]) -> object:
    """The returned value that has these leaves. OneFlow wraps it as a first positional argument."""
    if not leaves or any(place.path[:2] != (0, 0) for place in leaves):
        raise ModelError("the graph does not return its outputs as one value")
    return _nested(_below(_below(leaves, 0), 0))


def _below(leaves: Mapping[Place, object], index: int) -> dict[Place, object]:
    return {
        Place(place.path[1:], place.key): leaf
        for place, leaf in leaves.items()
        if place.path[0] == index
    }


def _nested(leaves: Mapping[Place, object]) -> Any:
    """A gap is a `None`. The key of a container within a dict is lost, so its position serves."""
    if not leaves:
        return None
    if any(not place.path for place in leaves):
        if len(leaves) > 1:
            raise ModelError("two of the graph's inputs or outputs stand in one place")
        return next(iter(leaves.values()))
    present = sorted({place.path[0] for place in leaves})
    items = {index: _nested(_below(leaves, index)) for index in present}
    if keys := {place.path[0]: place.key for place in leaves if len(place.path) == 1 and place.key}:
        named = {keys.get(index, str(index)): item for index, item in items.items()}
        if len(named) < len(items):
            raise ModelError("two of the graph's inputs or outputs have one key")
        return named
    return tuple(items.get(index) for index in range(present[-1] + 1))
