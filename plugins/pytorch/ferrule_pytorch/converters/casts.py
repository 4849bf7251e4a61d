"""Copies and changes of type. A value is never written to, so a copy is the value itself."""

from __future__ import annotations

import numpy as np

from ferrule import ops
from ferrule.frontend import Context, ConverterMap
from ferrule.ir import DType, Operand, Value, dims, require
from ferrule_pytorch.semantics.promotion import converted, result_type

converters = ConverterMap()


@converters.add("aten::clone", "aten::alias", "aten::alias_copy", "prims::clone", "prims::view_of")
@converters.add("aten::detach", "aten::detach_copy", "aten::lift_fresh", "aten::lift_fresh_copy")
def identity(x: Value) -> Value:
    return x


@converters.add("aten::_to_copy", ignores=["dtype"])
def to_copy(x: Operand, *, context: Context) -> Value:
    return converted(x, result_type(context))


converters.add("ferrule::store")(ops.recast)


@converters.add("prims::convert_element_type")
def convert_element_type(x: Operand, dtype: DType) -> Value:
    return converted(x, dtype)


@converters.add("aten::copy")
def copy(destination: Value, source: Operand, _non_blocking: bool = False) -> Value:
    return ops.broadcast_to(converted(source, destination.dtype), destination.shape)


@converters.add("aten::_assert_tensor_metadata")
def assert_metadata(*_: object) -> list[Value]:
    """The types that it asserts are fixed when the model is imported."""
    return []


@converters.add("aten::view.dtype", "aten::view_copy.dtype", "prims::view_of_dtype")
def view_as_type(x: Value, dtype: DType) -> Value:
    """Between types of different widths the last axis changes its size; low bytes come first."""
    if dtype.itemsize == x.dtype.itemsize:
        return ops.bitcast(x, dtype)
    bits, word = ops.bitcast(x, f"u{x.dtype.itemsize}"), np.dtype(f"u{dtype.itemsize}")
    regroup = _split_words if dtype.itemsize < x.dtype.itemsize else _join_words
    return ops.bitcast(regroup(bits, word), dtype)


def _offsets(whole: DType, part: DType) -> Value:
    return ops.constant(8 * np.arange(0, whole.itemsize, part.itemsize), whole)


def _split_words(bits: Value, part: DType) -> Value:
    offsets = _offsets(bits.dtype, part)
    parts = ops.cast(ops.reshape(bits, [*bits.shape, 1]) >> offsets, part)
    return ops.reshape(parts, [*bits.shape[:-1], bits.shape[-1] * offsets.size])


def _join_words(bits: Value, whole: DType) -> Value:
    offsets = _offsets(whole, bits.dtype)
    *outer, length = bits.shape
    require(dims.equal(length % offsets.size, 0), "{} elements do not fill whole words", length)
    parts = ops.reshape(ops.cast(bits, whole), [*outer, length // offsets.size, offsets.size])
    return ops.reduce("sum", parts << offsets, [-1])
