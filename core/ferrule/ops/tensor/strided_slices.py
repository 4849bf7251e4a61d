"""NumPy's basic indexing, as TensorFlow and the formats that follow it write it down."""

from __future__ import annotations

from collections.abc import Sequence

from ferrule.errors import ModelError
from ferrule.ir import Dim, Value, dims, require
from ferrule.ops.basic.movement import narrow, reshape
from ferrule.ops.tensor.shaping import slice_axis


def strided_slice(
    x: Value,
    starts: Sequence[Dim],
    stops: Sequence[Dim],
    steps: Sequence[Dim],
    *,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
) -> Value:
    """`x[index]`, where entry `i` of the index is `starts[i]:stops[i]:steps[i]`.

    Bit `i` of a mask changes that entry, which need not be about axis `i`. In the order of the
    masks, it leaves out the start, leaves out the stop, or becomes `...`, `None` or `starts[i]`.
    """
    if not len(starts) == len(stops) == len(steps):
        raise ModelError("its starts, ends and strides differ in length")
    entries = range(len(starts))
    skipped = x.rank - sum(not (ellipsis_mask | new_axis_mask) >> i & 1 for i in entries)
    if skipped < 0 or ellipsis_mask.bit_count() > 1:
        raise ModelError(f"its index has two ellipses, or too many entries for {x.type}")
    axis = 0
    shape: list[Dim] = []
    for i in entries:
        if ellipsis_mask >> i & 1:
            shape += x.shape[axis : axis + skipped]
            axis += skipped
        elif new_axis_mask >> i & 1:
            shape.append(1)
        elif shrink_axis_mask >> i & 1:
            x = _take_one(x, axis, starts[i])
            axis += 1
        else:
            start = None if begin_mask >> i & 1 else starts[i]
            x = slice_axis(x, axis, start, None if end_mask >> i & 1 else stops[i], steps[i])
            shape.append(x.shape[axis])
            axis += 1
    return reshape(x, [*shape, *x.shape[axis:]])


def _take_one(x: Value, axis: int, index: Dim) -> Value:
    size = x.shape[axis]
    inside = dims.all_of(dims.less_equal(-size, index), dims.less(index, size))
    require(inside, "index {} is out of range for an axis of size {}", index, size)
    return narrow(x, axis, dims.select(dims.less(index, 0), index + size, index), 1)
