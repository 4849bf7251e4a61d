"""One state's value in one session, in the form that `targets/state.py` gives its program."""

from __future__ import annotations

import abc
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from ferrule.ir import INT64, Array
from ferrule.ir.dtypes import dtype_name
from ferrule.ops.basic.common import with_axis
from ferrule.ops.basic.movement import concrete, index
from ferrule.targets.state import Carried, Update

if TYPE_CHECKING:
    from ferrule import _native

_GROWTH, _LEAST_ROOM = 1.5, 16


class Held(abc.ABC):
    """A state's value. A step that fails leaves it as it was.

    Attributes:
        arguments: For the next step: arrays, or tensors on the GPU.
    """

    __slots__ = ("_carried", "_gpu", "arguments")

    def __init__(self, carried: Carried, gpu: _native.Gpu | None, arguments: list[Any]) -> None:
        self._carried, self._gpu, self.arguments = carried, gpu, arguments

    @staticmethod
    def of(carried: Carried, gpu: _native.Gpu | None, value: Array) -> Held:
        """With this value, which is never written to."""
        held = _KINDS[carried.update](carried, gpu, [])
        held.arguments = held._arguments_for(value)
        return held

    @property
    def shape(self) -> tuple[int, ...]:
        """The value's."""
        return tuple(self.arguments[0].shape)

    def value(self) -> Array:
        """On the host. It must not be written to, and the next step may change it."""
        return self._on_host(self.arguments[0])

    def copy(self) -> Held:
        """One that goes on from here on its own."""
        return Held.of(self._carried, self._gpu, self.value())

    def recover(self) -> None:  # noqa: B027
        """Prepare for another step after one that failed."""

    def after(self, results: Iterator[Any], markers: Iterator[Array]) -> Held:
        """What takes its place after a step, from its share of that step's results."""
        return type(self)(self._carried, self._gpu, self._following(results, markers))

    @abc.abstractmethod
    def _following(self, results: Iterator[Any], markers: Iterator[Array]) -> list[Any]: ...

    @abc.abstractmethod
    def _arguments_for(self, value: Any) -> list[Any]: ...

    def _on_host(self, tensor: Any) -> Array:
        return (
            tensor
            if isinstance(tensor, np.ndarray) or not self._gpu
            else self._gpu.download(tensor)
        )

    def _owned(self, array: Array) -> Any:
        """A new row-major array, where kernels can write to it."""
        return self._gpu.upload(array, dtype_name(array.dtype)) if self._gpu else array


class _Replaced(Held):
    """Nothing writes to its tensor, so forks share it."""

    __slots__ = ()

    def copy(self) -> Held:
        return self

    def _following(self, results: Iterator[Any], markers: Iterator[Array]) -> list[Any]:  # noqa: ARG002
        return [next(results)]

    def _arguments_for(self, value: Any) -> list[Any]:
        return [value]


class Appended(Held):
    """The start of a buffer."""

    __slots__ = ()

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.arguments[1].shape[:-1])

    @property
    def length(self) -> int:
        """Along the axis that grows."""
        return self.shape[self._carried.axis]

    def value(self) -> Array:
        return np.asarray(super().value()[self._up_to(self.length)])

    def _following(self, results: Iterator[Any], markers: Iterator[Array]) -> list[Any]:  # noqa: ARG002
        return [self.arguments[0], next(markers)]

    def make_room(self, length: int) -> None:
        """For at least this length."""
        if self.arguments[0].shape[self._carried.axis] < length:
            self.arguments = self._arguments_for(self.value(), length)

    def _arguments_for(self, value: Any, needed: int = 0) -> list[Any]:
        axis = self._carried.axis
        capacity = int(max(needed, value.shape[axis]) * _GROWTH) + _LEAST_ROOM
        buffer = np.zeros(concrete(with_axis(value.shape, axis, capacity)), value.dtype)
        buffer[self._up_to(value.shape[axis])] = value
        return [self._owned(buffer), np.empty((*value.shape, 0), value.dtype)]

    def _up_to(self, length: int) -> tuple[Any, ...]:
        return index(*[slice(None)] * self._carried.axis, slice(length))


class _Scattered(Held):
    """Two copies that take turns."""

    __slots__ = ()

    def recover(self) -> None:
        self.arguments = self._arguments_for(self.value())

    def _following(self, results: Iterator[Any], markers: Iterator[Array]) -> list[Any]:
        next(markers)
        return [self.arguments[1], self.arguments[0], next(results), next(results)]

    def _arguments_for(self, value: Any) -> list[Any]:
        copies = (self._owned(np.array(value, order="C")) for _ in range(2))
        return [*copies, np.empty(0, INT64), np.empty((0, *self._carried.rows), value.dtype)]


_KINDS: dict[Update, type[Held]] = {
    Update.REPLACE: _Replaced,
    Update.APPEND: Appended,
    Update.SCATTER: _Scattered,
}
