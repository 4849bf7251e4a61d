"""Dealing the pixels of channels-last images out over the batch, and collecting them again."""

from __future__ import annotations

from ferrule.errors import ModelError
from ferrule.ir import Shape, Value, dims, require
from ferrule.ops.basic.movement import reshape, transpose
from ferrule.ops.tensor.shaping import pad


def space_to_batch(x: Value, block: Shape, before: Shape, after: Shape) -> Value:
    """Pad the axes that follow the batch, and make an image of each position within a `block`."""
    count = _axes_of(block, x)
    x = _pad_image(x, before, after)
    batch, image, rest = x.shape[0], x.shape[1 : 1 + count], x.shape[1 + count :]
    pairs = [(size // step, step) for size, step in zip(image, block, strict=True)]
    whole = (dims.equal(size % step, 0) for size, step in zip(image, block, strict=True))
    require(dims.all_of(*whole), "an image of {} does not divide into blocks of {}", image, block)
    parts = reshape(x, [batch, *(size for pair in pairs for size in pair), *rest])
    end = 2 * count + 1
    order = [*range(2, end, 2), 0, *range(1, end, 2), *range(end, parts.rank)]
    shape = [dims.product(block) * batch, *(size for size, _ in pairs), *rest]
    return reshape(transpose(parts, order), shape)


def batch_to_space(x: Value, block: Shape, before: Shape, after: Shape) -> Value:
    """The inverse of `space_to_batch`, which crops what that pads."""
    count, area = _axes_of(block, x), dims.product(block)
    whole = dims.equal(x.shape[0] % area, 0)
    require(whole, "a batch of {} does not fill blocks of {}", x.shape[0], block)
    batch = x.shape[0] // area
    parts = reshape(x, [*block, batch, *x.shape[1:]])
    image_axes = (axis for i in range(count) for axis in (count + 1 + i, i))
    order = [count, *image_axes, *range(2 * count + 1, parts.rank)]
    sizes = (size * step for size, step in zip(x.shape[1:], block, strict=False))
    image = reshape(transpose(parts, order), [batch, *sizes, *x.shape[1 + count :]])
    return _pad_image(image, *(tuple(-width for width in side) for side in (before, after)))


def _axes_of(block: Shape, x: Value) -> int:
    if len(block) >= x.rank:
        raise ModelError(f"{x.type} does not have {len(block)} axes after its batch")
    require(dims.all_of(*(dims.less(0, size) for size in block)), "the block {} is empty", block)
    return len(block)


def _pad_image(x: Value, before: Shape, after: Shape) -> Value:
    others = [0] * (x.rank - 1 - len(before))
    return pad(x, [0, *before, *others], [0, *after, *others])
