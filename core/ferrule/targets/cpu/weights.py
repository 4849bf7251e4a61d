"""Handing constants to the runtime.

A weight is then held once for each layout: its value in the graph lets go of the original array and
keeps a way to recover it from the runtime, for saving and pickling.
"""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np

from ferrule import _native
from ferrule.ir import STRING, Array, DType, Shape, Value
from ferrule.ir.dtypes import dtype_name
from ferrule.ops.basic.movement import concrete
from ferrule.targets.arrangement import Arrangement
from ferrule.targets.strings import StringTable
from ferrule.targets.views import Storage, View

_WORD = np.dtype("<u4")


class Constants:
    """Those of one program."""

    def __init__(self, loader: _native.CpuLoader, strings: StringTable) -> None:
        self._loader, self._strings = loader, strings
        self._dense: dict[tuple[Value, Arrangement], View] = {}
        self._plain: dict[tuple[Value, Arrangement | None], _native.Weights] = {}
        self._lent: dict[Value, Callable[[], Array]] = {}

    def dense(self, value: Value, arrangement: Arrangement) -> View:
        """An operand, arranged and then row-major."""
        if (value, arrangement) not in self._dense:
            source = _aligned(arrangement.of(self._strings.encode(value.constant)))
            tensor = self._loader.constant(source, dtype_name(value.dtype))
            if value.dtype != STRING:
                value.relocate(functools.partial(_from_tensor, tensor, value.shape, arrangement))
            self._dense[value, arrangement] = View.of(Storage(value.dtype, source.shape, tensor))
        return self._dense[value, arrangement]

    def weights(self, value: Value, arrangement: Arrangement) -> _native.Weights:
        """An attribute, which its kernel packs when it is loaded."""
        if (value, arrangement) not in self._plain:
            weights = _native.Weights(_aligned(arrangement.of(np.asarray(value.constant))))
            self._plain[value, arrangement] = weights
            self._lent[value] = functools.partial(
                _from_weights, weights, value.dtype, value.shape, arrangement
            )
        return self._plain[value, arrangement]

    def words(self, value: Value) -> _native.Weights:
        """Likewise for bytes `[columns, size]`, as 32-bit words `[1, words, columns]`."""
        if (value, None) not in self._plain:
            array = np.asarray(value.constant)
            if missing := -array.shape[1] % _WORD.itemsize:
                array = np.pad(array, [(0, 0), (0, missing)])
            words = _aligned(np.ascontiguousarray(array).view(_WORD))
            weights = self._plain[value, None] = _native.Weights(words.T[None])
            self._lent[value] = functools.partial(_from_words, weights, value.shape)
        return self._plain[value, None]

    def let_go(self) -> None:
        """Leave the weights' arrays to the runtime, which frees each as it packs it."""
        for value, recover in self._lent.items():
            value.relocate(recover)


def _aligned(array: Array) -> Array:
    return np.require(array, requirements="A")


def _from_tensor(tensor: _native.Tensor, shape: Shape, arrangement: Arrangement) -> Array:
    return arrangement.undo(tensor.array(), shape)


def _from_weights(
    weights: _native.Weights, dtype: DType, shape: Shape, arrangement: Arrangement
) -> Array:
    array = np.empty(concrete(shape), dtype)
    weights.copy_to(arrangement.of(array))
    return array


def _from_words(weights: _native.Weights, shape: Shape) -> Array:
    columns, size = concrete(shape)
    words = np.empty((columns, -(-size // _WORD.itemsize)), _WORD)
    weights.copy_to(words.T[None])
    return np.ascontiguousarray(words.view(np.uint8)[:, :size])
