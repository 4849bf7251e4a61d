"""Moving square blocks of an image between its channels and its pixels."""

from __future__ import annotations

from ferrule.errors import ModelError
from ferrule.ir import Shape, Value, dims, require
from ferrule.ops.basic.movement import reshape, transpose


def depth_to_space(x: Value, block: int, *, channels_outer: bool = False) -> Value:
    """Spread `[N, C * block * block, H, W]` out to `[N, C, H * block, W * block]`.

    The depth counts through a block's rows, its columns and then the channels; with
    `channels_outer` the channels come first, as in a pixel shuffle.
    """
    batch, depth, height, width = _image_shape(x, block)
    require(dims.equal(depth % block**2, 0), f"{{}} channels do not fill blocks of {block}", depth)
    channels = depth // block**2
    parts = [channels, block, block] if channels_outer else [block, block, channels]
    order = (0, 1, 4, 2, 5, 3) if channels_outer else (0, 3, 4, 1, 5, 2)
    spread = transpose(reshape(x, [batch, *parts, height, width]), order)
    return reshape(spread, [batch, channels, height * block, width * block])


def space_to_depth(x: Value, block: int, *, channels_outer: bool = False) -> Value:
    """The inverse of `depth_to_space`."""
    batch, channels, height, width = _image_shape(x, block)
    whole = dims.all_of(dims.equal(height % block, 0), dims.equal(width % block, 0))
    require(whole, f"an image of {{}} does not divide into blocks of {block}", (height, width))
    rows, columns = height // block, width // block
    order = (0, 1, 3, 5, 2, 4) if channels_outer else (0, 3, 5, 1, 2, 4)
    packed = transpose(reshape(x, [batch, channels, rows, block, columns, block]), order)
    return reshape(packed, [batch, channels * block**2, rows, columns])


def _image_shape(x: Value, block: int) -> Shape:
    if x.rank != 4 or block < 1:
        raise ModelError(f"{x.type} is not a batch of images with blocks of {block}")
    return x.shape
