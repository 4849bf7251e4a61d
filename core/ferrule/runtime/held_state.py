"""A session's state, held as the arguments that `targets/state.py` has its program take."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from ferrule.ir import INT64, Array, DType
from ferrule.ir.dtypes import dtype_name
from ferrule.ops.basic.common import with_axis
from ferrule.ops.basic.movement import concrete, index
from ferrule.targets.state import Carried, Update, grouped

if TYPE_CHECKING:
    from ferrule import _native

_GROWTH, _LEAST_ROOM = 1.5, 16
_CACHE_LINE = 64

Held: TypeAlias = list[Any]
"""The arguments for all of a model's state: arrays, or tensors on the GPU. It is never edited."""


class Layout:
    """How every session of a model holds its state. A step that fails leaves the values alone.

    Attributes:
        first_marker: Where the markers start among the program's results.
    """

    def __init__(self, carried: Sequence[Carried], gpu: _native.Gpu | None, outputs: int) -> None:
        self._forms: list[_Replaced] = []
        end = 0
        for places in grouped(carried):
            first = carried[places[0]]
            self._forms.append(_KINDS[first.update](first, places, end, gpu))
            end += self._forms[-1].arguments
        self._form_of = {place: form for form in self._forms for place in form.places}
        self.first_marker = outputs + sum(form.results for form in self._forms)
        results, markers = (itertools.count(end + n) for n in (outputs, self.first_marker))
        self._following = [at for form in self._forms for at in form.following(results, markers)]

    def holding(self, values: Sequence[Array]) -> Held:
        """These values, which are never written to."""
        return [x for form in self._forms for x in form.holding([values[p] for p in form.places])]

    def values(self, held: Held) -> list[Array]:
        """On the host. They must not be written to, and last until another step has succeeded."""
        found: dict[int, Array] = {}
        for form in self._forms:
            found.update(zip(form.places, form.values(held), strict=True))
        return [found[place] for place in range(len(found))]

    def shape(self, held: Held, place: int) -> tuple[int, ...]:
        """That of one value."""
        return self._form_of[place].shape(held)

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

    def with_room(self, held: Held, group: int, length: int) -> Held:
        """For one group to reach a length. Those that are as long grow alike, as layers' do."""
        short, grown = self._forms[group], []
        assert isinstance(short, _Appended)
        for form in self._forms:
            if isinstance(form, _Appended) and form.length(held) == short.length(held):
                grown += form.with_room(held, length)
            else:
                grown += form.own(held)
        return grown


class _Replaced:
    """One group's share of a `Held`. Nothing writes to this kind's tensor, so forks share it.

    Attributes:
        places: Those of its states among the model's.
        results: How many the program has for it, markers aside.
    """

    results = 1

    def __init__(
        self, first: Carried, places: Sequence[int], start: int, gpu: _native.Gpu | None
    ) -> None:
        self._first, self.places, self._start, self._gpu = first, places, start, gpu

    @property
    def arguments(self) -> int:
        return 1

    def following(self, results: Iterator[int], markers: Iterator[int]) -> list[int]:  # noqa: ARG002
        """Where its next arguments are, among those of a step and then its results."""
        return [next(results)]

    def holding(self, values: Sequence[Array]) -> list[Any]:
        return list(values)

    def own(self, held: Held) -> list[Any]:
        return held[self._start : self._start + self.arguments]

    def shape(self, held: Held) -> tuple[int, ...]:
        return tuple(held[self._start].shape)

    def values(self, held: Held) -> list[Array]:
        return [
            self._gpu.download(x) if self._gpu and not isinstance(x, np.ndarray) else x
            for x in held[self._start : self._start + len(self.places)]
        ]

    def copy(self, held: Held) -> list[Any]:
        return self.own(held)

    def recovered(self, held: Held) -> list[Any]:
        return self.own(held)


class _Written(_Replaced):
    """State that kernels write to."""

    def copy(self, held: Held) -> list[Any]:
        return self.holding(self.values(held))

    def _owned(self, array: Array) -> Any:
        """A new row-major array, where kernels can reach it."""
        return self._gpu.upload(array, dtype_name(array.dtype)) if self._gpu else array


class _Appended(_Written):
    """The start of a buffer for each state, and a marker of their shape."""

    results = 0

    @property
    def arguments(self) -> int:
        return len(self.places) + 1

    def following(self, results: Iterator[int], markers: Iterator[int]) -> list[int]:  # noqa: ARG002
        return [*range(self._start, self._start + len(self.places)), next(markers)]

    def holding(self, values: Sequence[Array], needed: int = 0) -> list[Any]:
        shape, dtype, axis = values[0].shape, values[0].dtype, self._first.axis
        capacity = int(max(needed, shape[axis]) * _GROWTH) + _LEAST_ROOM
        buffers = _buffers(len(values), concrete(with_axis(shape, axis, capacity)), dtype)
        for buffer, value in zip(buffers, values, strict=True):
            buffer[self._up_to(shape[axis])] = value
        return [*map(self._owned, buffers), np.empty((*shape, 0), dtype)]

    def shape(self, held: Held) -> tuple[int, ...]:
        return tuple(held[self._start + len(self.places)].shape[:-1])

    def length(self, held: Held) -> int:
        return self.shape(held)[self._first.axis]

    def values(self, held: Held) -> list[Array]:
        filled = self._up_to(self.length(held))
        return [np.asarray(buffer[filled]) for buffer in super().values(held)]

    def with_room(self, held: Held, length: int) -> list[Any]:
        has_room = held[self._start].shape[self._first.axis] >= length
        return self.own(held) if has_room else self.holding(self.values(held), length)

    def shortened(self, held: Held, count: int) -> list[Any]:
        *buffers, marker = self.own(held)
        return [*buffers, marker[self._up_to(self.length(held) - count)]]

    def _up_to(self, length: int) -> tuple[Any, ...]:
        return index(*[slice(None)] * self._first.axis, slice(length))


class _Scattered(_Written):
    """Two copies that take turns, and the indices and rows that the older lacks."""

    results = 2

    @property
    def arguments(self) -> int:
        return 4

    def following(self, results: Iterator[int], markers: Iterator[int]) -> list[int]:
        next(markers)
        return [self._start + 1, self._start, next(results), next(results)]

    def holding(self, values: Sequence[Array]) -> list[Any]:
        (value,) = values
        copies = (self._owned(np.array(value, order="C")) for _ in range(2))
        return [*copies, np.empty(0, INT64), np.empty((0, *self._first.rows), value.dtype)]

    def recovered(self, held: Held) -> list[Any]:
        return self.copy(held)


def _buffers(count: int, shape: Sequence[int], dtype: DType) -> list[Array]:
    """Arrays that start on cache lines of one block, for which NumPy asks for huge pages."""
    size = math.prod(shape) * dtype.itemsize
    stride = -(-size // _CACHE_LINE) * _CACHE_LINE
    block = np.empty(count * stride + _CACHE_LINE, np.uint8)
    first = -block.ctypes.data % _CACHE_LINE
    return [np.ndarray(shape, dtype, block, first + n * stride) for n in range(count)]


_KINDS: dict[Update, type[_Replaced]] = {
    Update.REPLACE: _Replaced,
    Update.APPEND: _Appended,
    Update.SCATTER: _Scattered,
}
