"""Handing constants to the runtime.

A weight is then held once for each layout: its value in the graph lets go of the original array and
keeps a way to recover it from the runtime, for saving and pickling.
"""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np

from ferrule import _native
from ferrule.format.pages import HUGE_PAGE, is_private, is_whole_reading
from ferrule.ir import STRING, Array, DType, Shape, Value
from ferrule.ir.dtypes import dtype_name
from ferrule.ops.basic.movement import concrete
from ferrule.targets.strings import StringTable
from ferrule.targets.views import Storage, View
from ferrule.targets.weight_layout import WeightLayout

_WORD = np.dtype("<u4")


class Constants:
    """Those of one program."""

    def __init__(self, loader: _native.CpuLoader, strings: StringTable) -> None:
        self._loader, self._strings = loader, strings
        self._dense: dict[tuple[Value, WeightLayout], View] = {}
        self._plain: dict[tuple[Value, WeightLayout | None], _native.Weights] = {}
        self._lent: dict[Value, Callable[[], Array]] = {}

    def dense(self, value: Value, layout: WeightLayout) -> View:
        """An operand, in `layout` and then row-major. A large table stays where it was read."""
        if (value, layout) not in self._dense:
            source = _aligned(layout.of(self._strings.encode(value.constant)))
            stays = source.nbytes >= HUGE_PAGE and is_whole_reading(source)
            place = self._loader.adopt if stays else self._loader.constant
            tensor = place(source, dtype_name(value.dtype))
            if value.dtype != STRING:
                value.relocate(functools.partial(_from_tensor, tensor, value.shape, layout))
            self._dense[value, layout] = View.of(Storage(value.dtype, source.shape, tensor))
        return self._dense[value, layout]

    def weights(self, value: Value, layout: WeightLayout) -> _native.Weights:
        """An attribute, which its kernel packs when it is loaded."""
        if (value, layout) not in self._plain:
            weights = _to_weights(_aligned(layout.of(np.asarray(value.constant))))
            self._plain[value, layout] = weights
            self._lent[value] = functools.partial(
                _from_weights, weights, value.dtype, value.shape, layout
            )
        return self._plain[value, layout]

    def words(self, value: Value) -> _native.Weights:
        """Likewise for bytes `[..., columns, size]`, as 32-bit words `[..., 1, words, columns]`."""
        if (value, None) not in self._plain:
            array = np.asarray(value.constant)
            if missing := -array.shape[-1] % _WORD.itemsize:
                array = np.pad(array, [*[(0, 0)] * (array.ndim - 1), (0, missing)])
            words = _aligned(np.ascontiguousarray(array).view(_WORD))
            weights = self._plain[value, None] = _to_weights(_by_columns(words))
            self._lent[value] = functools.partial(_from_words, weights, value.shape)
        return self._plain[value, None]

    def let_go(self) -> None:
        """Leave the weights' arrays to the runtime, which frees each while it packs it."""
        for value, recover in self._lent.items():
            value.relocate(recover)


def _aligned(array: Array) -> Array:
    return array if array.flags.aligned else array.copy("A")


def _to_weights(array: Array) -> _native.Weights:
    return _native.Weights(array, is_private(array))


def _from_tensor(tensor: _native.Tensor, shape: Shape, layout: WeightLayout) -> Array:
    return layout.undo(tensor.array(), shape)


def _from_weights(
    weights: _native.Weights, dtype: DType, shape: Shape, layout: WeightLayout
) -> Array:
    array = np.empty(concrete(shape), dtype)
    weights.copy_to(layout.of(array))
    return array


def _by_columns(words: Array) -> Array:
    return words.swapaxes(-1, -2)[..., None, :, :]


def _from_words(weights: _native.Weights, shape: Shape) -> Array:
    *columns, size = concrete(shape)
    words = np.empty((*columns, -(-size // _WORD.itemsize)), _WORD)
    weights.copy_to(_by_columns(words))
    return np.ascontiguousarray(words.view(np.uint8)[..., :size])
