"""The ways between positions and boolean masks."""

from __future__ import annotations

from ferrule.ir import INT64, Dim, Operand, Value, dims
from ferrule.ops.basic.casting import cast
from ferrule.ops.basic.common import normalize_axis, with_axis
from ferrule.ops.basic.elementwise import as_value, clip, equal
from ferrule.ops.tensor.creation import full, positions
from ferrule.ops.tensor.indexing import flat_nonzero
from ferrule.ops.tensor.shaping import stack, unsqueeze


def one_hot(indices: Value, depth: Dim, axis: int = -1) -> Value:
    """A mask with a new `axis` of size `depth`, set at each index that is in `[0, depth)`."""
    axis = normalize_axis(axis, indices.rank + 1)
    chosen = unsqueeze(cast(indices, INT64), [axis])
    return equal(chosen, positions(with_axis(chosen.shape, axis, depth), axis))


def triangle(rows: Dim, columns: Dim, diagonal: Operand = 0, *, upper: bool = False) -> Value:
    """The mask of a matrix's elements on and below a diagonal, or on and above it.

    Diagonal 0 is the main one, and positive ones lie above it.
    """
    # Held within the matrix, a diagonal is too small to overflow.
    edge = positions((rows, columns), 0) + clip(as_value(diagonal, INT64), -rows, columns)
    column = positions((rows, columns), 1)
    return column >= edge if upper else column <= edge


def nonzero(x: Value) -> Value:
    """The int64 coordinates of the elements that are not zero: a row per axis, a column each."""
    offsets = flat_nonzero(x)
    if not x.rank:
        return full([0, *offsets.shape], 0, INT64)
    coordinates = []
    for size in reversed(x.shape[1:]):
        coordinates.append(offsets % dims.maximum(size, 1))
        offsets = offsets // dims.maximum(size, 1)
    return stack([offsets, *reversed(coordinates)], 0)
