"""The order in which a kernel wants a weight."""

from __future__ import annotations

import numpy as np

from ferrule.frozen import frozen
from ferrule.ir import Array, Shape
from ferrule.ops.basic.movement import concrete


@frozen
class WeightLayout:
    """How a kernel sees a weight: reshaped to `shape`, and then transposed by `order`."""

    shape: Shape
    order: tuple[int, ...]

    @classmethod
    def reshaping(cls, shape: Shape) -> WeightLayout:
        """One without a transpose."""
        return cls(shape, tuple(range(len(shape))))

    def of(self, array: Array) -> Array:
        """`array` in this layout. If it is row-major, this is a view of it."""
        return array.reshape(concrete(self.shape)).transpose(self.order)

    def undo(self, stored: Array, shape: Shape) -> Array:
        """A new array of this `shape`, from its elements in the order that `of` gives them."""
        original = np.empty(concrete(shape), stored.dtype)
        target = self.of(original)
        target[...] = stored.reshape(target.shape)
        return original
