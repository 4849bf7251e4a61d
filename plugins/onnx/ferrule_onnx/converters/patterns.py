"""Operators that lay out a regular pattern: ranges, diagonals, triangles and one-hot rows."""

from __future__ import annotations

from ferrule import ModelError, ops
from ferrule.frontend import ConverterMap, choose
from ferrule.ir import FLOAT32, FLOAT64, INT64, Dim, Value, widened
from ferrule_onnx.tensors import element_type

converters = ConverterMap()


@converters.add("Range", since=11)
def arange(start: Value, limit: Value, delta: Value, *, stash_type: int = 1) -> Value:
    if widened(start.dtype) == start.dtype:
        return ops.arange(start, limit, delta)
    stash = choose("stash_type", str(stash_type), {"1": FLOAT32, "11": FLOAT64})
    return ops.cast(ops.arange(*(ops.cast(x, stash) for x in (start, limit, delta))), start.dtype)


@converters.add("com.microsoft::Range")
def arange_with_default(start: Value, limit: Value, delta: Value | None = None) -> Value:
    step = ops.constant(1, start.dtype) if delta is None else delta
    return arange(*(ops.reshape(x, []) for x in (start, limit, step)))


@converters.add("EyeLike", since=9)
def eye_like(x: Value, *, dtype: int | None = None, k: int = 0) -> Value:
    if x.rank != 2:
        raise ModelError(f"its input must be a matrix, not {x.type}")
    diagonal = ops.equal(ops.positions(x.shape, 1) - ops.positions(x.shape, 0), k)
    return ops.cast(diagonal, x.dtype if dtype is None else element_type(dtype))


@converters.add("Trilu", since=14)
def trilu(x: Value, k: Value | None = None, *, upper: int = 1) -> Value:
    if x.rank < 2:
        raise ModelError(f"{x.type} has no matrices")
    diagonal = 0 if k is None else ops.reshape(k, [])
    kept = ops.triangle(x.shape[-2], x.shape[-1], diagonal, upper=bool(upper))
    return ops.where(kept, x, ops.zeros([], x.dtype))


@converters.add("OneHot", since=9)
def one_hot_from_the_front(indices: Value, depth: Value, values: Value, *, axis: int = -1) -> Value:
    return _one_hot(indices, _classes(depth), values, axis)


@converters.add("OneHot", since=11)
def one_hot(indices: Value, depth: Value, values: Value, *, axis: int = -1) -> Value:
    classes = _classes(depth)
    whole = ops.cast(indices, INT64)
    if indices.dtype.kind != "u":
        whole = ops.where(whole < 0, whole + classes, whole)
    return _one_hot(whole, classes, values, axis)


def _classes(depth: Value) -> Dim:
    return ops.to_dim(ops.cast(depth, INT64), signed=False)


def _one_hot(indices: Value, classes: Dim, values: Value, axis: int) -> Value:
    off, on = (ops.reshape(part, []) for part in ops.split(values, [1, 1], 0))
    return ops.where(ops.one_hot(indices, classes, axis), on, off)
