"""Where a max-pool finds its maxima."""

from __future__ import annotations

from collections.abc import Sequence

from ferrule.ir import Kind, Value, dims, kind
from ferrule.ops.basic.elementwise import clip, equal, is_nan, where
from ferrule.ops.basic.literals import constant, from_dims
from ferrule.ops.basic.movement import reshape
from ferrule.ops.nn.pooling import pool
from ferrule.ops.nn.window import Padding, per_axis, window_padding
from ferrule.ops.tensor.creation import positions
from ferrule.ops.tensor.indexing import gather
from ferrule.ops.tensor.reduction import reduce
from ferrule.ops.tensor.shaping import unsqueeze


def max_pool_with_indices(
    x: Value,
    kernel: Sequence[int],
    *,
    strides: Sequence[int] | None = None,
    dilations: Sequence[int] | None = None,
    padding: Padding = "valid",
    ceil_mode: bool = False,
) -> tuple[Value, Value]:
    """The maximum of each window of `[N, C, ...]`, and its row-major offset within its channel.

    Of equal elements the first is taken, and of NaNs the last. A window that holds only padding
    gives the offset just past the channel's end.
    """
    image, area = x.shape[2:], dims.product(x.shape[2:])
    widths = window_padding(image, kernel, strides, dilations, padding, ceil_mode=ceil_mode)
    maxima = pool("max", x, kernel, strides=strides, dilations=dilations, padding=widths)
    # Each axis of the image becomes two: the window's place, and the tap within it.
    rank = len(image)
    steps, gaps = per_axis(strides, rank, "strides"), per_axis(dilations, rank, "dilations")
    grid = [size for pair in zip(maxima.shape[2:], kernel, strict=True) for size in pair]
    windows, offsets, inside = x, from_dims(0), constant(True)
    for axis, size in enumerate(image):
        start = positions(grid, 2 * axis) * steps[axis] - widths[0][axis]
        at = start + positions(grid, 2 * axis + 1) * gaps[axis]
        indices = reshape(clip(at, 0, size - 1), grid[2 * axis : 2 * axis + 2])
        windows = gather(windows, indices, 2 + 2 * axis)
        offsets, inside = offsets * size + at, inside & (at >= 0) & (at < size)
    taps = range(3, windows.rank, 2)
    first = reduce(
        "min", where(inside & equal(windows, unsqueeze(maxima, taps)), offsets, area), taps
    )
    if kind(x.dtype) is not Kind.FLOAT:
        return maxima, first
    last_nan = reduce("max", where(inside & is_nan(windows), offsets, 0), taps)
    return maxima, where(is_nan(maxima), last_nan, first)
