"""Laying out constants in the runtime's memory.

A weight is then held once for each layout: its value in the graph lets go of the original array and
keeps a way to recover it from here, for pickling.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable
from typing import Protocol

import numpy as np

from ferrule import _native
from ferrule.ir import STRING, Array, DType, Shape, Value, dims
from ferrule.ir.dtypes import dtype_name
from ferrule.ops.movement import concrete
from ferrule.targets.arrangement import Arrangement
from ferrule.targets.strings import StringTable
from ferrule.targets.views import Storage, View

_FLOATS_PER_LINE = 16
_GLANCE = 16  # weights, which is enough to tell most that they are trained


def are_whole(weights: Array) -> bool:
    """Whole weights are for counting, as in a mask, where a sum that is 0 must be exactly that."""
    return all((part == np.rint(part)).all() for part in (weights.flat[:_GLANCE], weights))


def packed_shape(shape: Shape, width: int) -> Shape:
    """What the `pack` kernel makes of `[groups..., segments, depth, columns]`."""
    *groups, segments, depth, columns = shape
    if isinstance(columns, int) and columns > 0:
        width = min(width, columns + -columns % _FLOATS_PER_LINE)
    return (*groups, dims.ceildiv(columns, width), segments * depth, width)


class Encoding(Hashable, Protocol):
    """A layout of some kernel's own, from which the constant can be recovered."""

    def encode(self, array: Array, threads: int, /) -> Array:
        """What the kernel reads."""

    def decode(self, stored: Array, shape: Shape, dtype: DType, /) -> Array:
        """The inverse, for a constant of this type."""


class Weights:
    """The constants of one program."""

    def __init__(self, isa: str, threads: int, strings: StringTable) -> None:
        self._store = _native.WeightStore()
        self._isa, self._threads, self._strings = isa, threads, strings
        self._width = _native.panel_width(isa)
        self._kernels = {name: _native.cpu_kernel(name, isa, {}) for name in ("copy", "pack")}
        self._placed: dict[tuple[Value, Arrangement, str], View] = {}
        self._paired: dict[tuple[Value, Arrangement], View | None] = {}
        self._encoded: dict[tuple[Value, Encoding], View] = {}

    def dense(self, value: Value, arrangement: Arrangement) -> View:
        """A constant, arranged and then row-major."""
        return self._place(value, arrangement, "copy", lambda shape: shape)

    def packed(self, value: Value, arrangement: Arrangement) -> View:
        """A constant, arranged as `[groups..., segments, depth, columns]` and then in panels."""
        return self._place(
            value, arrangement, "pack", functools.partial(packed_shape, width=self._width)
        )

    def paired(self, value: Value, arrangement: Arrangement) -> View | None:
        """Like `packed` for one group, in the layout of paired products, if it suits them."""
        if (value, arrangement) not in self._paired:
            self._paired[value, arrangement] = self._pair(value, arrangement)
        return self._paired[value, arrangement]

    def encoded(self, value: Value, encoding: Encoding) -> View:
        """A constant, encoded and then row-major."""
        if (value, encoding) not in self._encoded:
            array = encoding.encode(np.asarray(value.constant), self._threads)
            stored, shape, dtype = Value.literal(array, array.dtype), value.shape, value.dtype
            self._encoded[value, encoding] = self.dense(stored, Arrangement.reshaping(array.shape))
            value.relocate(lambda: encoding.decode(np.asarray(stored.constant), shape, dtype))
        return self._encoded[value, encoding]

    def _pair(self, value: Value, arrangement: Arrangement) -> View | None:
        array = np.asarray(value.constant)
        if are_whole(array):
            return None
        source = np.require(arrangement.of(array), requirements="A")
        *groups, segments, depth, columns = source.shape
        shape = (*groups, 1, *_native.paired_shape(segments * depth, columns))
        tensor = self._store.allocate(dtype_name(value.dtype), shape)
        matrix = source[(0,) * len(groups)]
        if not _native.pack_paired(tensor.array(), matrix, self._isa, self._threads):
            self._store.take_back()
            return None
        value.relocate(functools.partial(_unpair, tensor, value.shape, arrangement))
        return View.of(Storage(value.dtype, shape, tensor))

    def _place(
        self,
        value: Value,
        arrangement: Arrangement,
        kernel: str,
        laid_out: Callable[[Shape], Shape],
    ) -> View:
        key = (value, arrangement, kernel)
        if key not in self._placed:
            source = np.require(
                arrangement.of(self._strings.encode(value.constant)), requirements="A"
            )
            shape = laid_out(source.shape)
            tensor = self._store.allocate(dtype_name(value.dtype), concrete(shape))
            _native.run_kernel(self._kernels[kernel], [tensor.array(), source], self._threads)
            if value.dtype != STRING:
                value.relocate(
                    functools.partial(_recover, tensor, value.shape, arrangement, kernel == "pack")
                )
            self._placed[key] = View.of(Storage(value.dtype, shape, tensor))
        return self._placed[key]


def _recover(tensor: _native.Tensor, shape: Shape, arrangement: Arrangement, packed: bool) -> Array:
    stored = tensor.array()
    if packed:
        *groups, panels, depth, width = stored.shape
        columns = concrete(arrangement.arranged_shape)[-1]
        stored = stored.swapaxes(-3, -2).reshape(*groups, depth, panels * width)[..., :columns]
    return arrangement.undo(stored, shape)


def _unpair(tensor: _native.Tensor, shape: Shape, arrangement: Arrangement) -> Array:
    """The inverse of csrc/cpu/paired/weights.h."""
    stored = tensor.array()
    *_, segments, depth, columns = concrete(arrangement.arranged_shape)
    steps, width = segments * depth, stored.shape[-1]
    depth_scales, rest = np.split(stored.reshape(-1), [steps + -steps % width])
    panels = rest.reshape(-(-columns // width), -1, width).swapaxes(0, 1)
    weights = panels[:steps] * depth_scales[:steps, None, None]
    weights *= panels[-2]
    return arrangement.undo(weights.reshape(steps, -1)[:, :columns], shape)
