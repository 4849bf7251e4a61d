"""Operators that make a tensor from sizes and numbers. What PyTorch leaves unset is zero."""

from __future__ import annotations

from collections.abc import Sequence

from ferrule import ops
from ferrule.frontend import Context, ConverterMap
from ferrule.ir import FLOAT64, INT64, Dim, Expr, Kind, Operand, Value, kind
from ferrule_pytorch.semantics.promotion import converted, result_type

converters = ConverterMap()

# The node's result type has the dtype, with PyTorch's defaults applied.
_DECLARED = ("dtype", "requires_grad")


@converters.add("aten::full", ignores=_DECLARED)
def full(shape: Sequence[Dim], fill: Operand, *, context: Context) -> Value:
    return ops.broadcast_to(converted(fill, result_type(context)), shape)


@converters.add(
    "aten::zeros",
    "aten::empty.memory_format",
    "aten::empty_strided",
    "aten::empty_permuted",
    "prims::empty_strided",
    "prims::empty_permuted",
    ignores=_DECLARED,
)
def zeros(shape: Sequence[Dim], _layout: Sequence[Dim] = (), *, context: Context) -> Value:
    return full(shape, 0, context=context)


@converters.add("aten::ones", ignores=_DECLARED)
def ones(shape: Sequence[Dim], *, context: Context) -> Value:
    return full(shape, 1, context=context)


@converters.add("aten::scalar_tensor", "prims::scalar_tensor", ignores=_DECLARED)
def scalar_tensor(number: Operand, *, context: Context) -> Value:
    return full([], number, context=context)


@converters.add(
    "aten::full_like", "aten::fill.Scalar", "aten::fill.Tensor", "prims::fill", ignores=_DECLARED
)
def full_like(x: Value, fill: Operand, *, context: Context) -> Value:
    return full(x.shape, fill, context=context)


@converters.add("aten::zeros_like", "aten::empty_like", "aten::zero", ignores=_DECLARED)
def zeros_like(x: Value, *, context: Context) -> Value:
    return full(x.shape, 0, context=context)


@converters.add("aten::ones_like", ignores=_DECLARED)
def ones_like(x: Value, *, context: Context) -> Value:
    return full(x.shape, 1, context=context)


@converters.add("prims::iota", ignores=_DECLARED)
def iota(length: Dim, *, start: Dim, step: Dim, context: Context) -> Value:
    return ops.cast(ops.iota(length) * step + start, result_type(context))


@converters.add("aten::arange", ignores=_DECLARED)
def arange_to(stop: Operand, *, context: Context) -> Value:
    return arange(0, stop, context=context)


@converters.add("aten::arange.start", "aten::arange.start_step", ignores=_DECLARED)
def arange(start: Operand, stop: Operand, step: Operand = 1, *, context: Context) -> Value:
    """The elements are computed in 64 bits, and only then rounded to their type."""
    dtype = result_type(context)
    whole = all(isinstance(bound, (int, Expr)) for bound in (start, stop, step))
    ramp = ops.arange(*(converted(x, INT64 if whole else FLOAT64) for x in (start, stop, step)))
    if not whole and kind(dtype) in Kind.INTEGER:  # the start and the step are truncated first
        ramp = ops.iota(ramp.size) * converted(step, INT64) + converted(start, INT64)
    return ops.cast(ramp, dtype)
