"""Strings as the runtime sees them: int64 handles, equal exactly when the strings are."""

from __future__ import annotations

from typing import Any

import numpy as np

from ferrule.ir import INT64, STRING, Array, SequenceType, Type


class StringTable:
    """The strings of a program's constants, or those and the ones that one run meets."""

    def __init__(self, constants: StringTable | None = None) -> None:
        self._strings: list[str] = list(constants._strings) if constants else []
        self._handles: dict[str, int] = dict(constants._handles) if constants else {}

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
        strings: Array = np.array([self._strings[handle] for handle in value.flat], STRING)
        return strings.reshape(value.shape)

    def _handle(self, text: str) -> int:
        if text not in self._handles:
            self._handles[text] = len(self._strings)
            self._strings.append(text)
        return self._handles[text]
