"""Sums, products, extremes and moments along axes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Literal

import numpy as np

from ferrule import UnsupportedError, ops
from ferrule.frontend import Context, ConverterMap
from ferrule.ir import BOOL, FLOAT64, INT64, DType, Kind, Operand, Value, dims, kind, require
from ferrule_pytorch.semantics.addressing import with_an_axis
from ferrule_pytorch.semantics.promotion import converted, result_type
from ferrule_pytorch.semantics.reducing import Axes, reduced_axes, reduced_count, reduced_shape

converters = ConverterMap()

_Extreme = Literal["min", "max"]
_DTYPE = ("dtype", "output_dtype")  # the result's declared type says the same


def _by_parts(linear: Callable[[Value], Value], x: Value) -> Value:
    """A linear function of real tensors, extended to complex ones."""
    if kind(x.dtype) is Kind.COMPLEX:
        return ops.complex_from(*map(linear, ops.complex_parts(x)))
    return linear(x)


@converters.add("aten::sum", "aten::sum.dim_IntList", "prims::sum", ignores=_DTYPE)
def sum_(x: Value, dim: Axes = None, keepdim: bool = False, *, context: Context) -> Value:
    x, axes = ops.cast(x, result_type(context)), reduced_axes(x, dim)
    if x.dtype == BOOL:
        return ops.reduce("max", x, axes, keepdims=keepdim)
    return _by_parts(lambda part: ops.reduce("sum", part, axes, keepdims=keepdim), x)


@converters.add("aten::nansum", ignores=_DTYPE)
def nansum(x: Value, dim: Axes = None, keepdim: bool = False, *, context: Context) -> Value:
    return sum_(ops.where(ops.is_nan(x), 0, x), dim, keepdim, context=context)


@converters.add("aten::prod", "aten::prod.dim_int", "prims::prod", ignores=_DTYPE)
def prod(x: Value, dim: Axes = None, keepdim: bool = False, *, context: Context) -> Value:
    x = ops.cast(x, result_type(context))
    return ops.reduce(
        "min" if x.dtype == BOOL else "prod", x, reduced_axes(x, dim), keepdims=keepdim
    )


@converters.add("aten::mean", "aten::mean.dim")
def mean(x: Value, dim: Axes = None, keepdim: bool = False, *, dtype: DType | None = None) -> Value:
    x = x if dtype is None else ops.cast(x, dtype)
    return _by_parts(lambda part: ops.mean(part, reduced_axes(x, dim), keepdims=keepdim), x)


def _extreme(which: _Extreme, x: Value, dim: Axes, keepdim: bool) -> Value:
    axes = reduced_axes(x, dim)
    for axis in axes:
        require(dims.less(0, x.shape[axis]), f"axis {axis} of shape {{}} has no {which}", x.shape)
    return ops.reduce(which, x, axes, keepdims=keepdim)


def _place_of_extreme(which: _Extreme, x: Value, dim: int | None, keepdim: bool) -> Value:
    searched = ops.flatten(x) if dim is None else with_an_axis(x)
    return ops.reshape(ops.arg_reduce(which, searched, dim or 0), reduced_shape(x, dim, keepdim))


def _add_extremes(which: _Extreme) -> None:
    @converters.add(f"aten::{which}", f"aten::a{which}", f"prims::a{which}", ignores=_DTYPE)
    def values(x: Value, dim: Axes = None, keepdim: bool = False) -> Value:
        return _extreme(which, x, dim, keepdim)

    @converters.add(f"aten::arg{which}")
    def places(x: Value, dim: int | None = None, keepdim: bool = False) -> Value:
        return _place_of_extreme(which, x, dim, keepdim)

    @converters.add(f"aten::{which}.dim")
    def both(x: Value, dim: int, keepdim: bool) -> tuple[Value, Value]:
        return values(x, dim, keepdim), places(x, dim, keepdim)


@converters.add("aten::aminmax")
def aminmax(x: Value, *, dim: int | None, keepdim: bool) -> tuple[Value, Value]:
    return _extreme("min", x, dim, keepdim), _extreme("max", x, dim, keepdim)


def _add_quantifier(name: str, which: _Extreme) -> None:
    @converters.add(f"aten::{name}", f"aten::{name}.dim", f"aten::{name}.dims")
    @converters.add(f"aten::_is_{name}_true")
    def quantifier(x: Value, dim: Axes = None, keepdim: bool = False, *, context: Context) -> Value:
        axes = () if dim == () else reduced_axes(x, dim)  # here an empty list names no axis
        holds = ops.reduce(which, ops.cast(x, BOOL), axes, keepdims=keepdim)
        return ops.cast(holds, result_type(context))


@converters.add("aten::hash_tensor")
def hash_tensor(x: Value, dim: Axes, *, keepdim: bool, mode: int) -> Value:
    """The exclusive or of the elements as 64-bit numbers, which is the parity of each bit."""
    if mode != 0:
        raise UnsupportedError(f"Ferrule has no hash of mode {mode}")
    words = ops.bitcast(ops.cast(x, FLOAT64 if kind(x.dtype) is Kind.FLOAT else INT64), np.uint64)
    places = ops.constant(np.arange(64), np.uint64)
    bits = (ops.unsqueeze(words, [-1]) >> places) & 1
    parities = ops.reduce("sum", bits, reduced_axes(x, dim), keepdims=keepdim) & 1
    return ops.reduce("sum", parities << places, [-1])


@converters.add("aten::logsumexp")
def logsumexp(x: Value, dim: Axes, keepdim: bool, *, context: Context) -> Value:
    x = ops.cast(x, result_type(context))
    return ops.log_sum_exp(x, reduced_axes(x, dim), keepdims=keepdim)


def _moments(x: Value, dim: Axes, correction: Operand | None, keepdim: bool) -> tuple[Value, Value]:
    """The variance and the mean, in the widened type."""
    if kind(x.dtype) is Kind.COMPLEX:
        raise UnsupportedError("Ferrule has no variance of complex numbers")
    x, axes = ops.widen(x), reduced_axes(x, dim)
    center = ops.mean(x, axes, keepdims=True)
    deviations = x - center
    squares = deviations * deviations
    if correction == 0:  # the form in which a normalisation is recognised
        variance = ops.mean(squares, axes, keepdims=keepdim)
    else:
        lost = converted(1 if correction is None else correction, x.dtype)
        freedom = ops.relu(reduced_count(x, dim) - lost)
        variance = ops.reduce("sum", squares, axes, keepdims=keepdim) / freedom
    return variance, ops.reshape(center, variance.shape)


def _add_spread(name: Literal["var", "std"]) -> None:
    @converters.add(f"aten::{name}_mean.correction")
    def with_mean(
        x: Value, dim: Axes = None, *, correction: Operand | None, keepdim: bool
    ) -> tuple[Value, Value]:
        variance, center = _moments(x, dim, correction, keepdim)
        spread = ops.sqrt(variance) if name == "std" else variance
        return ops.cast(spread, x.dtype), ops.cast(center, x.dtype)

    @converters.add(f"aten::{name}.correction")
    def alone(x: Value, dim: Axes = None, *, correction: Operand | None, keepdim: bool) -> Value:
        return with_mean(x, dim, correction=correction, keepdim=keepdim)[0]


@converters.add("prims::var", ignores=_DTYPE)
def primitive_var(
    x: Value, dim: Axes = None, correction: Operand | None = None, *, context: Context
) -> Value:
    return ops.cast(_moments(x, dim, correction, keepdim=False)[0], result_type(context))


_add_extremes("min")
_add_extremes("max")
_add_quantifier("all", "min")
_add_quantifier("any", "max")
_add_spread("var")
_add_spread("std")
