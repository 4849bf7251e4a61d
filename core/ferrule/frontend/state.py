"""The `state` option: which outputs feed which inputs."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Literal, TypeAlias

from ferrule.errors import InputError
from ferrule.ir import State

StateOption: TypeAlias = Mapping[str, str] | Literal["auto"] | None

_PAST = re.compile(r"(?<![a-z])past(_key_values)?(?![a-z])")
_PRESENT = ("present", "present_key_values")


def check_option(option: object) -> None:
    """Raise `InputError` unless it is a `StateOption`."""
    if isinstance(option, Mapping):
        is_valid = all(isinstance(name, str) for pair in option.items() for name in pair)
    else:
        is_valid = option is None or (isinstance(option, str) and option == "auto")
    if not is_valid:
        raise InputError(
            f"`state` must be 'auto' or map inputs to outputs, as in {{'h': 'hn'}}, not {option!r}"
        )


def chosen_state(
    option: StateOption, own: Sequence[State], inputs: Collection[str], outputs: Collection[str]
) -> list[State]:
    """A source's `own` state, and the pairs that the option names or finds among the rest."""
    known = {item.input: item for item in own}
    pairs = _cache_pairs(inputs, outputs) if option == "auto" else option or {}
    for name, output in pairs.items():
        if name not in known or (option != "auto" and known[name].output != output):
            known[name] = State(name, output, known[name].first if name in known else None)
    return list(known.values())


def apart_from(
    outputs: Collection[str], state: Sequence[State]
) -> tuple[list[State], dict[str, str]]:
    """State whose outputs are none of those that a caller wants too, and what each stands for."""

    def renamed(name: str) -> str:
        return renamed(name + "'") if name in outputs else name

    apart = [dataclasses.replace(item, output=renamed(item.output)) for item in state]
    return apart, {new.output: old.output for new, old in zip(apart, state, strict=True)}


def _cache_pairs(inputs: Collection[str], outputs: Collection[str]) -> dict[str, str]:
    """As `past_key_values.0.key` and `present.0.key`, or `past_0` and `present_0`."""
    return {
        name: output
        for name in inputs
        for word in _PRESENT
        if (output := _PAST.sub(word, name, count=1)) != name and output in outputs
    }
