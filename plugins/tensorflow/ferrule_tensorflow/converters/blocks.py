"""Moving blocks of an image between its pixels and its channels or its batch."""

from __future__ import annotations

from ferrule import ops
from ferrule.frontend import ConverterMap
from ferrule.ir import Value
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


@converters.add("SpaceToBatchND")
def space_to_batch(x: Value, block_shape: Value, paddings: Value) -> Value:
    block = sizes_in(block_shape)
    return ops.space_to_batch(x, block, *widths_in(paddings, len(block)))


@converters.add("BatchToSpaceND")
def batch_to_space(x: Value, block_shape: Value, crops: Value) -> Value:
    block = sizes_in(block_shape)
    return ops.batch_to_space(x, block, *widths_in(crops, len(block)))


@converters.add("SpaceToBatch")
def squares_to_batch(x: Value, paddings: Value, *, block_size: int) -> Value:
    return space_to_batch(x, ops.from_dims([block_size] * 2), paddings)


@converters.add("BatchToSpace")
def batch_to_squares(x: Value, crops: Value, *, block_size: int) -> Value:
    return batch_to_space(x, ops.from_dims([block_size] * 2), crops)
