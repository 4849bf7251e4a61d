"""Strings as the runtime sees them: int64 handles, equal exactly when the strings are."""

from __future__ import annotations

from typing import Any

import numpy as np

from ferrule.ir import INT64, STRING, Array, SequenceType, Type


class StringTable:
    """The strings of a program's constants, or those and the ones that one run meets."""

    def __init__(self, constants: StringTable | None = None) -> None:
        """A run's table only refers to the `constants`, which may be a whole vocabulary."""
        self._fixed_strings: list[str] = constants._strings if constants else []
        self._fixed_handles: dict[str, int] = constants._handles if constants else {}
        self._strings: list[str] = []
        self._handles: dict[str, int] = {}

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
        fixed, count = self._fixed_strings, len(self._fixed_strings)
        handles = value.ravel().tolist()
        items = [fixed[at] if at < count else self._strings[at - count] for at in handles]
        strings: Array = np.array(items, STRING)
        return strings.reshape(value.shape)

    def _handle(self, text: str) -> int:
        if (handle := self._fixed_handles.get(text)) is not None:
            return handle
        if text not in self._handles:
            self._handles[text] = len(self._fixed_strings) + len(self._strings)
            self._strings.append(text)
        return self._handles[text]
