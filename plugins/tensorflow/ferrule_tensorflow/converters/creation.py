"""Ops that make a tensor from a few numbers."""

from __future__ import annotations

from ferrule import ops
from ferrule.frontend import ConverterMap
from ferrule.ir import DType, Value, dims, require
from ferrule_tensorflow.operands import scalar, size_in, sizes_in

converters = ConverterMap()


@converters.add("Fill")
def fill(shape: Value, value: Value) -> Value:
    return ops.broadcast_to(scalar(value), sizes_in(shape))


@converters.add("Empty", ignores=["init"])
def empty(shape: Value, *, dtype: DType) -> Value:
    return ops.zeros(sizes_in(shape), dtype)


@converters.add("ZerosLike")
def zeros_like(x: Value) -> Value:
    return ops.zeros(x.shape, x.dtype)


@converters.add("OnesLike")
def ones_like(x: Value) -> Value:
    return ops.full(x.shape, 1, x.dtype)


converters.add("Range")(ops.rounded_arange)


@converters.add("LinSpace")
def linspace(start: Value, stop: Value, num: Value) -> Value:
    count = size_in(num)
    require(dims.less(0, count), "cannot space {} numbers", count)
    gaps, places = dims.maximum(count - 1, 1), ops.iota(count)
    ramp = start + (stop - start) / gaps * ops.cast(places, start.dtype)
    return ops.where(ops.equal(places, gaps), stop, ramp)


@converters.add("OneHot")
def one_hot(indices: Value, depth: Value, on: Value, off: Value, *, axis: int) -> Value:
    return ops.where(ops.one_hot(indices, size_in(depth), axis), scalar(on), scalar(off))
