"""A session's state, held as the arguments that `targets/state.py` has its program take."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from ferrule.ir import INT64, Array
from ferrule.ir.dtypes import dtype_name
from ferrule.ops.basic.common import with_axis
from ferrule.ops.basic.movement import concrete, index
from ferrule.targets.state import Carried, Update

if TYPE_CHECKING:
    from ferrule import _native

_GROWTH, _LEAST_ROOM = 1.5, 16

Held: TypeAlias = list[Any]
"""The arguments for all of a model's state: arrays, or tensors on the GPU. It is never edited."""


class Layout:
    """How every session of a model holds its state. A step that fails leaves the values alone.

    Attributes:
        first_marker: Where the markers start among the program's results.
    """

    def __init__(self, carried: Sequence[Carried], gpu: _native.Gpu | None, outputs: int) -> None:
        kinds = [_KINDS[item.update] for item in carried]
        starts = [0, *itertools.accumulate(kind.arguments for kind in kinds)]
        self._forms = [kind(carried[at], starts[at], gpu) for at, kind in enumerate(kinds)]
        self.first_marker = outputs + sum(kind.results for kind in kinds)
        results, markers = (itertools.count(starts[-1] + n) for n in (outputs, self.first_marker))
        self._following = [at for form in self._forms for at in form.following(results, markers)]

    def holding(self, values: Sequence[Array]) -> Held:
        """These values, which are never written to."""
        pairs = zip(self._forms, values, strict=True)
        return [argument for form, value in pairs for argument in form.holding(value)]

    def values(self, held: Held) -> list[Array]:
        """On the host. They must not be written to, and last until another step has succeeded."""
        return [form.value(held) for form in self._forms]

    def shape(self, held: Held, place: int) -> tuple[int, ...]:
        """That of one value."""
        return self._forms[place].shape(held)

    def after(self, held: Held, results: list[Any]) -> Held:
        """What takes its place after a step that gave these results."""
        both = held + results
        return [both[at] for at in self._following]

    def copy(self, held: Held) -> Held:
        """State that goes on from here on its own."""
        return [argument for form in self._forms for argument in form.copy(held)]

    def recovered(self, held: Held) -> Held:
        """State that is ready for another step, after one that failed."""
        return [argument for form in self._forms for argument in form.recovered(held)]

    def shortened(self, held: Held, count: int) -> Held:
        """Without the last `count` rows of each value, all of which are appended to."""
        forms = [form for form in self._forms if isinstance(form, _Appended)]
        assert len(forms) == len(self._forms)
        return [argument for form in forms for argument in form.shortened(held, count)]

    def with_room(self, held: Held, place: int, length: int) -> Held:
        """For one value to reach a length. Those that are as long grow alike, as layers' do."""
        short, grown = self._forms[place], []
        assert isinstance(short, _Appended)
        for form in self._forms:
            if isinstance(form, _Appended) and form.length(held) == short.length(held):
                grown += form.with_room(held, length)
            else:
                grown += form.own(held)
        return grown


class _Replaced:
    """One state's share of a `Held`. Nothing writes to this kind's tensor, so forks share it.

    Attributes:
        arguments, results: How many the program has for it, markers aside.
    """

    arguments, results = 1, 1

    def __init__(self, carried: Carried, start: int, gpu: _native.Gpu | None) -> None:
        self._carried, self._start, self._gpu = carried, start, gpu

    def following(self, results: Iterator[int], markers: Iterator[int]) -> list[int]:  # noqa: ARG002
        """Where its next arguments are, among those of a step and then its results."""
        return [next(results)]

    def holding(self, value: Array) -> list[Any]:
        return [value]

    def own(self, held: Held) -> list[Any]:
        return held[self._start : self._start + self.arguments]

    def shape(self, held: Held) -> tuple[int, ...]:
        return tuple(held[self._start].shape)

    def value(self, held: Held) -> Array:
        tensor: Array = held[self._start]
        is_on_host = isinstance(tensor, np.ndarray)
        return self._gpu.download(held[self._start]) if self._gpu and not is_on_host else tensor

    def copy(self, held: Held) -> list[Any]:
        return self.own(held)

    def recovered(self, held: Held) -> list[Any]:
        return self.own(held)


class _Written(_Replaced):
    """State that kernels write to."""

    def copy(self, held: Held) -> list[Any]:
        return self.holding(self.value(held))

    def _owned(self, array: Array) -> Any:
        """A new row-major array, where kernels can reach it."""
        return self._gpu.upload(array, dtype_name(array.dtype)) if self._gpu else array


class _Appended(_Written):
    """The start of a buffer, and a marker of its shape."""

    arguments, results = 2, 0

    def following(self, results: Iterator[int], markers: Iterator[int]) -> list[int]:  # noqa: ARG002
        return [self._start, next(markers)]

    def holding(self, value: Array, needed: int = 0) -> list[Any]:
        axis = self._carried.axis
        capacity = int(max(needed, value.shape[axis]) * _GROWTH) + _LEAST_ROOM
        buffer = np.zeros(concrete(with_axis(value.shape, axis, capacity)), value.dtype)
        buffer[self._up_to(value.shape[axis])] = value
        return [self._owned(buffer), np.empty((*value.shape, 0), value.dtype)]

    def shape(self, held: Held) -> tuple[int, ...]:
        return tuple(held[self._start + 1].shape[:-1])

    def length(self, held: Held) -> int:
        return self.shape(held)[self._carried.axis]

    def value(self, held: Held) -> Array:
        return np.asarray(super().value(held)[self._up_to(self.length(held))])

    def with_room(self, held: Held, length: int) -> list[Any]:
        has_room = held[self._start].shape[self._carried.axis] >= length
        return self.own(held) if has_room else self.holding(self.value(held), length)

    def shortened(self, held: Held, count: int) -> list[Any]:
        buffer, marker = self.own(held)
        return [buffer, marker[self._up_to(self.length(held) - count)]]

    def _up_to(self, length: int) -> tuple[Any, ...]:
        return index(*[slice(None)] * self._carried.axis, slice(length))


class _Scattered(_Written):
    """Two copies that take turns, and the indices and rows that the older lacks."""

    arguments, results = 4, 2

    def following(self, results: Iterator[int], markers: Iterator[int]) -> list[int]:
        next(markers)
        return [self._start + 1, self._start, next(results), next(results)]

    def holding(self, value: Array) -> list[Any]:
        copies = (self._owned(np.array(value, order="C")) for _ in range(2))
        return [*copies, np.empty(0, INT64), np.empty((0, *self._carried.rows), value.dtype)]

    def recovered(self, held: Held) -> list[Any]:
        return self.copy(held)


_KINDS: dict[Update, type[_Replaced]] = {
    Update.REPLACE: _Replaced,
    Update.APPEND: _Appended,
    Update.SCATTER: _Scattered,
}
