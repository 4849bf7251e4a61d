"""Where a max-pool finds its maxima."""

from __future__ import annotations

from collections.abc import Sequence

from ferrule.ir import Value, dims
from ferrule.ops.convolution import patches
from ferrule.ops.creation import iota
from ferrule.ops.elementwise import equal, is_nan, where
from ferrule.ops.movement import reshape
from ferrule.ops.pooling import pool
from ferrule.ops.reduction import reduce
from ferrule.ops.shaping import unsqueeze
from ferrule.ops.window import Padding, window_padding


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

    Of equal elements the first is taken. A window that holds only padding gives the offset just
    past the channel's end.
    """
    image, area = x.shape[2:], dims.product(x.shape[2:])
    widths = window_padding(image, kernel, strides, dilations, padding, ceil_mode=ceil_mode)
    maxima = pool("max", x, kernel, strides=strides, dilations=dilations, padding=widths)
    windows = patches(x, kernel, strides, dilations, widths)
    # Padding has the greatest offset, so it loses a tie with any element.
    offsets = patches(reshape(iota(area), [1, 1, *image]), kernel, strides, dilations, widths, area)
    found = equal(windows, unsqueeze(maxima, [2])) | is_nan(windows)
    return maxima, reduce("min", where(found, offsets, area), [2])
