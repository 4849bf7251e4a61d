"""Strings as the runtime sees them: int64 handles, equal exactly when the strings are."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from ferrule.ir import INT64, STRING, Array, SequenceType, Type


class StringTable:
    """The strings of a program's constants, or those and the ones that one run meets.

    The empty string is 0, so that state of any type can start as zeros.
    """

    def __init__(
        self, constants: StringTable | None = None, kept: Mapping[int, str] | None = None
    ) -> None:
        """A run's table only refers to the `constants`, which may be a whole vocabulary.

        It starts with what an earlier run's table has `kept`.
        """
        self._fixed_strings: dict[int, str] = constants._strings if constants else {}
        self._fixed_handles: dict[str, int] = constants._handles if constants else {}
        self._strings: dict[int, str] = dict(kept or {}) if constants else {0: ""}
        self._handles: dict[str, int] = {text: handle for handle, text in self._strings.items()}
        self._next = max(self._strings, default=len(self._fixed_strings) - 1) + 1

    def encode(self, value: Any) -> Any:
        """An array or a list of them, with handles in place of any strings."""
        if isinstance(value, list):
            return [self.encode(item) for item in value]
        if not isinstance(value, np.ndarray) or value.dtype != STRING:
            return value
        return np.array([self._handle(text) for text in value.flat], INT64).reshape(value.shape)

    def decode(self, value: Any, type_: Type | None) -> Any:
        """The inverse of `encode`, for a value of this type."""
        if isinstance(type_, SequenceType):
            return [self.decode(item, type_.element) for item in value]
        if type_ is None or type_.dtype != STRING:
            return value
        fixed, own = self._fixed_strings, self._strings
        items = [own[at] if at in own else fixed[at] for at in value.ravel().tolist()]
        strings: Array = np.array(items, STRING)
        return strings.reshape(value.shape)

    def kept(self, encoded: Iterable[Array]) -> dict[int, str]:
        """What a later run's table needs in order to decode these."""
        handles = (at for array in encoded for at in array.ravel().tolist())
        return {at: self._strings[at] for at in handles if at in self._strings}

    def _handle(self, text: str) -> int:
        if (handle := self._fixed_handles.get(text)) is not None:
            return handle
        if text not in self._handles:
            self._handles[text], self._strings[self._next] = self._next, text
            self._next += 1
        return self._handles[text]
