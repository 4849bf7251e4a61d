"""A place in a model's Python objects, through which a frontend threads state."""

from __future__ import annotations

import contextlib
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from ferrule.frontend.tracing.holders import ABSENT, Holder

_ALL_ITEMS = object()


@dataclass(frozen=True)
class Cell:
    """An attribute, a global, a closure's variable, a dict's entry, or all of a list's items.

    Cells of one place are equal, whichever `Snapshot` they come from.
    """

    _holder: Holder = field(compare=False)
    _store: int
    _key: object

    @classmethod
    def of(cls, holder: Holder, key: object) -> Cell | None:
        """The cell that has a holder's place in it, unless that is in a set or an array.

        An attribute that is kept outside Python is no cell either, since it cannot hold any value.
        """
        if holder.framework.native_attributes(holder.owner) is not None:
            return None
        if holder.is_keyed:
            return cls(holder, id(holder.store), key)
        is_sequence = issubclass(type(holder.owner), (list, deque))
        return cls(holder, id(holder.store), _ALL_ITEMS) if is_sequence else None

    @property
    def path(self) -> str:
        """How the model reaches it, such as `layers.0.cache`."""
        return self._holder.name(self._key)

    @property
    def owner(self) -> object:
        """The object that it is part of, or `None` for a global."""
        return self._holder.owner

    def get(self) -> Any:
        """What it holds. For a place that does not exist, that is a mark which `set` takes too."""
        contents = self._holder.read()
        if self._key is _ALL_ITEMS:
            return list(contents.values())
        return contents.get(self._key, ABSENT)

    def set(self, value: Any) -> None:
        """Put a value in it, without running any of the model's code."""
        holder = self._holder
        if holder.refill and self._key is _ALL_ITEMS:
            holder.refill(dict(enumerate(value or ())))
        elif holder.refill and value is ABSENT:
            holder.refill({key: x for key, x in holder.read().items() if key != self._key})
        elif value is not self.get():
            holder.write(self._key, value)

    @contextlib.contextmanager
    def holding(self, value: Any) -> Iterator[None]:
        """Have it hold a value for a while. `None` empties a list."""
        before = self.get()
        self.set(value)
        try:
            yield
        finally:
            self.set(before)
