"""The same elements in another order."""

from __future__ import annotations

from ferrule.ir import Dim, Value, dims, require
from ferrule.ops.basic.common import normalize_axes
from ferrule.ops.basic.elementwise import where
from ferrule.ops.basic.movement import concat, reshape, transpose
from ferrule.ops.tensor.creation import iota, positions
from ferrule.ops.tensor.indexing import gather, wrap_index
from ferrule.ops.tensor.shaping import split, unsqueeze


def flatten(x: Value) -> Value:
    """The elements as a vector, in row-major order."""
    return reshape(x, [x.size])


def roll(x: Value, shift: Dim, axis: int) -> Value:
    """`np.roll`: what moves off one end of `axis` comes in at the other."""
    (axis,) = normalize_axes([axis], x.rank)
    moved = shift % dims.maximum(x.shape[axis], 1)
    return x if moved == 0 else concat(split(x, [x.shape[axis] - moved, moved], axis)[::-1], axis)


def reverse_prefixes(x: Value, lengths: Value, *, batch_axis: int, time_axis: int) -> Value:
    """Each item of a batch with its first `lengths[item]` steps in reverse order."""
    axes = normalize_axes([batch_axis, time_axis], x.rank)
    order = [*axes, *(axis for axis in range(x.rank) if axis not in axes)]
    sequences = transpose(x, order)
    batch, steps, *item = sequences.shape
    fits = dims.equal(lengths.size, batch) if lengths.rank == 1 else 0
    require(fits, "lengths of shape {} do not fit a batch of {}", lengths.shape, batch)
    ends, at = unsqueeze(wrap_index(lengths, steps + 1, from_end=False), [1]), iota(steps)
    rows = positions((batch, steps), 0) * steps + where(at < ends, ends - 1 - at, at)
    result = gather(reshape(sequences, [batch * steps, *item]), rows)
    return transpose(result, map(order.index, range(x.rank)))
