"""A stand-in for a value that differs from call to call, which shows whether anything needs it."""

from __future__ import annotations

import dis
import sys
from types import FrameType
from typing import Any, NoReturn

_ARITHMETIC = "add sub mul matmul truediv floordiv mod pow lshift rshift and or xor"
_PASSING_ON = "abs neg pos invert round eq ne lt le gt ge call getitem setitem delitem next"
_DEMANDING = "bool int float complex index len hash iter contains array enter"
_USES = ("STORE_", "RETURN_", "YIELD_", "POP_JUMP", "JUMP_IF")


class NeededError(Exception):
    """The model has asked for the value of an `Unknown`."""


class Unknown:
    """Whatever is computed from it is unknown too, and to ask for its value is an error.

    So a counter can count, and a list can grow, as long as no branch and no result reads them.
    """

    __slots__ = ("_is_used", "_name", "_needed")

    def __init__(self, name: str, needed: list[str]) -> None:
        """Its `name` goes into `needed` before an error is raised, since the model may catch it."""
        self._name, self._needed, self._is_used = name, needed, False

    def demand(self, *_: object, **__: object) -> NoReturn:
        """Ask for the value."""
        self._needed.append(self._name)
        raise NeededError(self._name)

    def _pass_on(self, *_: object, **__: object) -> Unknown:
        self._is_used = True
        return self

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return self.demand if name == "shuffle" else self  # that one writes to its argument

    def __format__(self, _: str) -> str:
        return self._text(sys._getframe(1))

    def __repr__(self) -> str:
        return self._text(sys._getframe(1))

    def _text(self, caller: FrameType) -> str:
        """Nothing can follow text, so it may only go straight into a message."""
        return "?" if _is_making_a_message(caller) else self.demand()


def _is_making_a_message(frame: FrameType) -> bool:
    """Whether it is a logger's frame, or its statement drops its result, as `print(...)` does."""
    if str(frame.f_globals.get("__name__")).partition(".")[0] == "logging":
        return True
    ahead = (x.opname for x in dis.get_instructions(frame.f_code) if x.offset > frame.f_lasti)
    ends = (name for name in ahead if name.startswith((*_USES, "POP_TOP", "RAISE_")))
    return not next(ends, "RETURN_").startswith(_USES)


for _name in _PASSING_ON.split() + [p + x for x in _ARITHMETIC.split() for p in ("", "r")]:
    setattr(Unknown, f"__{_name}__", Unknown._pass_on)
for _name in _DEMANDING.split():
    setattr(Unknown, f"__{_name}__", Unknown.demand)
