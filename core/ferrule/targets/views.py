"""Where a tensor's elements lie in memory, with symbolic strides.

There is no layout pass and no kernel for a transpose, slice or broadcast: those only make another
view, and "channels last" is no more than the strides that a convolution gives its result. A kernel
that needs its operand in some order asks for it, and only then is anything copied.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Sequence

from ferrule import _native
from ferrule.frozen import frozen
from ferrule.ir import Dim, DType, Shape, dims
from ferrule.ops.basic.common import with_axis

Order = Sequence[int]
"""Axes from the outermost in memory to the innermost."""

_TYPICAL_SIZE = 97


class Cell:
    """Something that a program's register can hold. On its own it stands for a sequence."""


class Storage(Cell):
    """The memory of one row-major tensor."""

    def __init__(self, dtype: DType, shape: Shape, constant: _native.Tensor | None = None) -> None:
        self.dtype, self.shape, self.constant = dtype, shape, constant


@frozen
class View:
    """A tensor within a storage. The offset and the strides count elements."""

    storage: Storage
    dtype: DType
    shape: Shape
    strides: Shape
    offset: Dim = 0

    @classmethod
    def of(cls, storage: Storage) -> View:
        """All of a storage."""
        return cls(storage, storage.dtype, storage.shape, _row_major(storage.shape))

    @property
    def rank(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def is_dense(self) -> bool:
        """Whether it is provably row-major, without gaps."""
        axes = zip(self.shape, self.strides, _row_major(self.shape), strict=True)
        return all(size == 1 or stride == dense for size, stride, dense in axes)

    @property
    def is_whole(self) -> bool:
        """Whether it is provably all of its storage, in order."""
        return (
            self.is_dense
            and self.offset == 0
            and dims.product(self.shape) == dims.product(self.storage.shape)
        )

    @property
    def has_dense_rows(self) -> bool:
        """Whether neighbours along the last axis are provably neighbours in memory."""
        return self.shape[-1] == 1 or self.strides[-1] == 1

    def varying_axes(self) -> list[int]:
        """The axes along which it has, or may have, different elements."""
        return [
            axis for axis in range(self.rank) if self.shape[axis] != 1 and self.strides[axis] != 0
        ]

    def order(self) -> list[int]:
        """The order that its axes have in memory at typical sizes: a hint, never relied on."""
        varying = self.varying_axes()
        ranked = iter(sorted(varying, key=lambda axis: -abs(_typical(self.strides[axis]))))
        return [next(ranked) if axis in varying else axis for axis in range(self.rank)]

    def restride(self, shape: Iterable[Dim], strides: Iterable[Dim]) -> View:
        """Other axes over the same memory, from the same first element."""
        return View(self.storage, self.dtype, tuple(shape), tuple(strides), self.offset)

    def transpose(self, order: Order) -> View:
        """Axis `i` of the result is axis `order[i]`."""
        return self.restride(
            map(self.shape.__getitem__, order), map(self.strides.__getitem__, order)
        )

    def untranspose(self, order: Order) -> View:
        """The inverse of `transpose`."""
        return self.transpose([order.index(axis) for axis in range(self.rank)])

    def slice(self, axis: int, start: Dim, size: Dim, step: Dim = 1) -> View:
        """`size` elements along an axis."""
        stride = self.strides[axis]
        view = self.restride(
            with_axis(self.shape, axis, size), with_axis(self.strides, axis, stride * step)
        )
        return dataclasses.replace(view, offset=self.offset + start * stride)

    def broadcast_to(self, shape: Shape) -> View:
        """Repeated to fill `shape`. An axis that may have size 1 chooses at run time."""
        added = len(shape) - self.rank
        strides = [
            stride if size == wanted else dims.select(dims.equal(size, 1), 0, stride)
            for size, stride, wanted in zip(self.shape, self.strides, shape[added:], strict=True)
        ]
        return self.restride(shape, [0] * added + strides)

    def reshape(self, shape: Shape) -> View | None:
        """The same elements in another shape, unless that would take a copy."""
        runs = self._runs()
        size, stride = runs.pop()
        strides: list[Dim] = []
        covered: Dim = 1
        for wanted in reversed(shape):
            strides.append(stride * covered)
            covered = covered * wanted
            if runs and covered == size:  # the outermost run takes what is left, without proof
                (size, stride), covered = runs.pop(), 1
        return None if runs else self.restride(shape, reversed(strides))

    def _runs(self) -> list[tuple[Dim, Dim]]:
        """The size and stride of each group of axes that together step evenly through memory."""
        runs: list[tuple[Dim, Dim]] = []
        for size, stride in zip(self.shape, self.strides, strict=True):
            if runs and runs[-1][1] == stride * size and size != 1:
                runs[-1] = (runs[-1][0] * size, stride)
            elif size != 1:
                runs.append((size, stride))
        return runs or [(1, 1)]


def channels_last(rank: int) -> list[int]:
    """The order of an image's axes in memory."""
    return [0, *range(2, rank), 1]


def shared_order(views: Iterable[View]) -> list[int]:
    """A memory order for a result that is computed from `views`, which have its rank.

    It follows the one that varies along most axes, and among those one that is not row-major: a
    kernel chose that order, and the next is likely to want it again.
    """
    orders = [(len(view.varying_axes()), view.order()) for view in views]
    return max(orders, key=lambda item: (item[0], item[1] != sorted(item[1])))[1]


def _row_major(shape: Shape) -> Shape:
    strides: list[Dim] = [1]
    for size in reversed(shape[1:]):
        strides.append(strides[-1] * size)
    return tuple(reversed(strides)) if shape else ()


def _typical(dim: Dim) -> int:
    if isinstance(dim, int):
        return dim
    return dims.bounds(dims.substitute(dim, dict.fromkeys(dim.symbols, _TYPICAL_SIZE)))[0]
