"""Moving blocks of an image between its pixels and its channels or its batch."""

from __future__ import annotations

from collections.abc import Sequence

from ferrule import ModelError, ops
from ferrule.frontend import ConverterMap
from ferrule.ir import Dim, Shape, Value, dims, require
from ferrule_tensorflow.operands import sizes_in, widths_in
from ferrule_tensorflow.windows import Layout

converters = ConverterMap()


@converters.add("DepthToSpace")
def depth_to_space(x: Value, *, block_size: int, data_format: str) -> Value:
    layout = Layout.named(data_format)
    return layout.leave(ops.depth_to_space(layout.enter(x), block_size))


@converters.add("SpaceToDepth")
def space_to_depth(x: Value, *, block_size: int, data_format: str) -> Value:
    layout = Layout.named(data_format)
    return layout.leave(ops.space_to_depth(layout.enter(x), block_size))


def spread_over_axes(items: Sequence[Dim], x: Value, neutral: int) -> Shape:
    """Numbers for the axes that follow the batch, with `neutral` for all the other axes of `x`."""
    if len(items) >= x.rank:
        raise ModelError(f"{x.type} does not have {len(items)} axes after its batch")
    return (neutral, *items, *[neutral] * (x.rank - 1 - len(items)))


def _block_in(block_shape: Value) -> Shape:
    block = sizes_in(block_shape)
    require(dims.all_of(*(dims.less(0, size) for size in block)), "the block {} is empty", block)
    return block


@converters.add("SpaceToBatchND")
def space_to_batch(x: Value, block_shape: Value, paddings: Value) -> Value:
    block = _block_in(block_shape)
    count = len(block)
    before, after = (spread_over_axes(side, x, 0) for side in widths_in(paddings, count))
    x = ops.pad(x, before, after)
    batch, image, rest = x.shape[0], x.shape[1 : 1 + count], x.shape[1 + count :]
    pairs = [(size // step, step) for size, step in zip(image, block, strict=True)]
    whole = (dims.equal(size % step, 0) for size, step in zip(image, block, strict=True))
    require(dims.all_of(*whole), "an image of {} does not divide into blocks of {}", image, block)
    parts = ops.reshape(x, [batch, *(size for pair in pairs for size in pair), *rest])
    end = 2 * count + 1
    order = [*range(2, end, 2), 0, *range(1, end, 2), *range(end, parts.rank)]
    shape = [dims.product(block) * batch, *(size for size, _ in pairs), *rest]
    return ops.reshape(ops.transpose(parts, order), shape)


@converters.add("BatchToSpaceND")
def batch_to_space(x: Value, block_shape: Value, crops: Value) -> Value:
    block = _block_in(block_shape)
    count, area = len(block), dims.product(block)
    before, after = (spread_over_axes(side, x, 0) for side in widths_in(crops, count))
    whole = dims.equal(x.shape[0] % area, 0)
    require(whole, "a batch of {} does not fill blocks of {}", x.shape[0], block)
    batch = x.shape[0] // area
    parts = ops.reshape(x, [*block, batch, *x.shape[1:]])
    image_axes = (axis for i in range(count) for axis in (count + 1 + i, i))
    order = [count, *image_axes, *range(2 * count + 1, parts.rank)]
    steps = spread_over_axes(block, x, 1)[1:]
    shape = [batch, *(size * step for size, step in zip(x.shape[1:], steps, strict=True))]
    image = ops.reshape(ops.transpose(parts, order), shape)
    return ops.pad(image, [-width for width in before], [-width for width in after])


@converters.add("SpaceToBatch")
def squares_to_batch(x: Value, paddings: Value, *, block_size: int) -> Value:
    return space_to_batch(x, ops.from_dims([block_size] * 2), paddings)


@converters.add("BatchToSpace")
def batch_to_squares(x: Value, crops: Value, *, block_size: int) -> Value:
    return batch_to_space(x, ops.from_dims([block_size] * 2), crops)
