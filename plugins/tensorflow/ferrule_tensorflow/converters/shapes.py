"""Ops that read a shape, or give the same elements another one."""

from __future__ import annotations

from collections.abc import Sequence

from ferrule import ops
from ferrule.frontend import ConverterMap
from ferrule.ir import INT32, DType, Shape, Value, dims, require
from ferrule_tensorflow.axes import marks_of, pick
from ferrule_tensorflow.operands import shaped, sizes_in
from ferrule_tensorflow.resizing import KEEP_BATCH

converters = ConverterMap()


@converters.add("Shape")
def shape_of(x: Value, *, out_type: DType) -> Value:
    return ops.cast(ops.from_dims(x.shape), out_type)


@converters.add("ShapeN")
def shapes_of(tensors: Sequence[Value], *, out_type: DType) -> list[Value]:
    return [shape_of(x, out_type=out_type) for x in tensors]


@converters.add("Size")
def size_of(x: Value, *, out_type: DType) -> Value:
    return ops.cast(ops.from_dims(x.size), out_type)


@converters.add("Rank")
def rank_of(x: Value) -> Value:
    return ops.constant(x.rank, INT32)


@converters.add("BroadcastArgs")
def broadcast_args(first: Value, second: Value) -> Value:
    shape = ops.broadcast_shapes(sizes_in(first), sizes_in(second))
    return ops.cast(ops.from_dims(shape), first.dtype)


@converters.add("Reshape")
def reshape(x: Value, shape: Value) -> Value:
    return ops.reshape(x, ops.resolve_shape(x.shape, ops.to_dims(shape)))


@converters.add(KEEP_BATCH)
def keep_batch(x: Value, *, sizes: Shape) -> Value:
    return ops.reshape(x, [x.shape[0], *sizes])


@converters.add("ExpandDims")
def expand_dims(x: Value, axis: Value) -> Value:
    return ops.insert_axes(x, [ops.to_dim(axis)])


@converters.add("Squeeze")
def squeeze(x: Value, *, squeeze_dims: Sequence[int]) -> Value:
    if squeeze_dims:
        return ops.squeeze(x, {ops.normalize_axis(axis, x.rank) for axis in squeeze_dims})
    kept = tuple(size for size in x.shape if size != 1)
    require(
        dims.all_of(*(dims.not_equal(size, 1) for size in kept)),
        "a Squeeze without axes would give shape {} another rank than it gives others; "
        "pin the size that is 1 with `shapes`",
        x.shape,
    )
    return ops.reshape(x, kept)


@converters.add("Transpose")
def transpose(x: Value, permutation: Value) -> Value:
    """An order that is known only at run time cannot be strides, so its elements are gathered."""
    order = ops.to_dims(shaped(permutation, [x.rank], "permutation"))
    known = [axis for axis in order if isinstance(axis, int)]
    if len(known) == x.rank:
        return ops.transpose(x, known)
    marks_of(order, x.rank)
    shape = [pick(x.shape, axis) for axis in order]
    strides = [dims.product(x.shape[axis + 1 :]) for axis in range(x.rank)]
    first, *others = (ops.positions(shape, i) * pick(strides, axis) for i, axis in enumerate(order))
    return ops.gather(ops.flatten(x), sum(others, first))


@converters.add("BroadcastTo")
def broadcast_to(x: Value, shape: Value) -> Value:
    return ops.broadcast_to(x, sizes_in(shape))


@converters.add("Tile")
def tile(x: Value, multiples: Value) -> Value:
    return ops.tile(x, sizes_in(shaped(multiples, [x.rank], "multiples")))
