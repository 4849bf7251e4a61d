"""Ops that make a tensor from a few numbers."""

from __future__ import annotations

from ferrule import ops
from ferrule.frontend import ConverterMap
from ferrule.ir import INT64, DType, Value, dims, require
from ferrule_tensorflow.operands import is_float, require_all, scalar, size_in, sizes_in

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


def _is_whole(x: Value) -> bool:
    return x.constant is not None and float(x.constant).is_integer()


@converters.add("Range")
def arange(start: Value, limit: Value, delta: Value) -> Value:
    """Floats are counted in their own type, whose rounding decides whether a last one is in."""
    start, limit, delta = map(scalar, (start, limit, delta))
    if not is_float(start) or (_is_whole(start) and _is_whole(delta)):
        return ops.arange(start, limit, delta)
    steps = (limit - start) / delta
    require_all(abs(steps) < dims.MAX_SIZE, "a range's step is 0, or its length is not finite")
    count = size_in(ops.relu(ops.cast(ops.ceil(steps), INT64)))
    return start + ops.cast(ops.iota(count), start.dtype) * delta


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
