"""Ops that combine or order the elements along an axis."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Literal

import numpy as np

from ferrule.frozen import frozen
from ferrule.ir import (
    INT64,
    Array,
    Builder,
    Dim,
    DType,
    Halves,
    Kind,
    Op,
    TensorType,
    Value,
    dims,
    finite_range,
    kind,
    register,
    require,
    widened,
)
from ferrule.ir.op import as_dim
from ferrule.ops.basic.casting import cast, precise, recast, rounded
from ferrule.ops.basic.common import apply, common_dtype, normalize_axes, normalize_axis, with_axis
from ferrule.ops.basic.movement import concrete, reshape

Reduction = Literal["sum", "prod", "min", "max"]

_UFUNCS = {"sum": np.add, "prod": np.multiply, "min": np.minimum, "max": np.maximum}


def identity_of(reduction: Reduction, dtype: DType) -> float:
    """What a reduction gives for no elements."""
    if reduction in ("sum", "prod"):
        return int(reduction == "prod")
    low, high = (-math.inf, math.inf) if kind(dtype) is Kind.FLOAT else finite_range(dtype)
    return low if reduction == "max" else high


def _kinds(reduction: Reduction) -> Kind:
    return Kind.REAL | Kind.BOOL if reduction in ("min", "max") else Kind.REAL


@register
@frozen
class Reduce(Op):
    """Combine the elements along ascending `axes`, which stay with size 1. NaN spreads."""

    name = "reduce"
    halves = Halves.COMPUTED
    reduction: Reduction
    axes: tuple[int, ...]

    def infer(self, x: TensorType) -> TensorType:
        dtype = common_dtype(self, _kinds(self.reduction), x)
        return TensorType(
            dtype, tuple(1 if axis in self.axes else size for axis, size in enumerate(x.shape))
        )

    def reference(self, x: Array) -> Array:
        wide = precise(x)
        initial = identity_of(self.reduction, x.dtype)
        return rounded(
            _UFUNCS[self.reduction].reduce(
                wide, self.axes, wide.dtype, keepdims=True, initial=initial
            ),
            x.dtype,
        )

    def symbolic(self, x: Array) -> Array | None:
        if not x.size:
            return None
        ufuncs = _UFUNCS | {
            "min": np.frompyfunc(dims.minimum, 2, 1),
            "max": np.frompyfunc(dims.maximum, 2, 1),
        }
        for axis in self.axes:
            x = ufuncs[self.reduction].reduce(x, axis, keepdims=True)
        return x


@register
@frozen
class Cumulative(Op):
    """Combine each element with all before it along `axis`."""

    name = "cumulative"
    halves = Halves.COMPUTED
    reduction: Reduction
    axis: int

    def infer(self, x: TensorType) -> TensorType:
        common_dtype(self, _kinds(self.reduction), x)
        return x

    def reference(self, x: Array) -> Array:
        wide = precise(x)
        return rounded(_UFUNCS[self.reduction].accumulate(wide, self.axis, wide.dtype), x.dtype)


@register
@frozen
class TopK(Op):
    """The `k` largest or smallest elements along `axis`, in order, and their int64 indices.

    Equal elements keep their order, and NaN counts as larger than every number.
    """

    name = "top_k"
    halves = Halves.COMPUTED
    axis: int
    k: Dim
    largest: bool

    def infer(self, x: TensorType) -> tuple[TensorType, TensorType]:
        dtype = common_dtype(self, Kind.REAL | Kind.BOOL, x)
        length = x.shape[self.axis]
        fits = dims.all_of(dims.less_equal(0, self.k), dims.less_equal(self.k, length))
        require(fits, "cannot take the top {} of {} elements", self.k, length)
        shape = with_axis(x.shape, self.axis, self.k)
        return TensorType(dtype, shape), TensorType(INT64, shape)

    def reference(self, x: Array) -> tuple[Array, Array]:
        if self.largest:  # reversing a stable sort of the reversed axis leaves ties in their order
            ascending = np.argsort(np.flip(precise(x), self.axis), self.axis, kind="stable")
            order = x.shape[self.axis] - 1 - np.flip(ascending, self.axis)
        else:
            order = np.argsort(precise(x), self.axis, kind="stable")
        indices = np.take(order, np.arange(*concrete([self.k])), self.axis).astype(INT64)
        return np.take_along_axis(x, indices, self.axis), indices


@register
@frozen
class ArgReduce(Op):
    """The int64 index of the first extreme element along `axis`, or of the first NaN."""

    name = "arg_reduce"
    halves = Halves.COMPUTED
    reduction: Literal["min", "max"]
    axis: int

    def infer(self, x: TensorType) -> TensorType:
        common_dtype(self, Kind.REAL | Kind.BOOL, x)
        require(
            dims.less(0, x.shape[self.axis]),
            f"axis {self.axis} of shape {{}} has no {self.reduction}",
            x.shape,
        )
        return TensorType(INT64, with_axis(x.shape, self.axis, 1))

    def reference(self, x: Array) -> Array:
        find = np.argmax if self.reduction == "max" else np.argmin
        return np.asarray(find(precise(x), self.axis, keepdims=True), INT64)


def _axes(x: Value, axes: Iterable[int] | None) -> tuple[int, ...]:
    return tuple(sorted(normalize_axes(range(x.rank) if axes is None else axes, x.rank)))


def _drop(x: Value, axes: tuple[int, ...]) -> Value:
    return reshape(x, [size for axis, size in enumerate(x.shape) if axis not in axes])


def reduce(
    reduction: Reduction, x: Value, axes: Iterable[int] | None = None, *, keepdims: bool = False
) -> Value:
    """Combine the elements along `axes`; by default, all of them."""
    chosen = _axes(x, axes)
    result = apply(Reduce(reduction, chosen), x) if chosen else x
    return result if keepdims else _drop(result, chosen)


def mean(x: Value, axes: Iterable[int] | None = None, *, keepdims: bool = False) -> Value:
    """The sum along `axes` over the count. Integers are summed in 64 bits, and truncate."""
    chosen = _axes(x, axes)
    if kind(x.dtype) not in Kind.INTEGER | Kind.BOOL:
        wide = recast(x, widened(x.dtype))
    else:
        wide = cast(x, np.uint64 if kind(x.dtype) is Kind.UNSIGNED else INT64)
    result = recast(
        reduce("sum", wide, chosen, keepdims=True) / dims.product(x.shape[axis] for axis in chosen),
        x.dtype,
    )
    return result if keepdims else _drop(result, chosen)


def arg_reduce(
    reduction: Literal["min", "max"], x: Value, axis: int, *, keepdims: bool = False
) -> Value:
    """The index of the first least or greatest element along `axis`."""
    axis = normalize_axis(axis, x.rank)
    result = apply(ArgReduce(reduction, axis), x)
    return result if keepdims else _drop(result, (axis,))


def cumulative(reduction: Reduction, x: Value, axis: int) -> Value:
    """Running sums, products, minima or maxima along `axis`, each element included in its own."""
    return apply(Cumulative(reduction, normalize_axis(axis, x.rank)), x)


def top_k(x: Value, k: Dim, axis: int = -1, *, largest: bool = True) -> tuple[Value, Value]:
    """The values and indices of `TopK`. With `k` the axis's size it is a stable sort."""
    values, indices = Builder.current().emit(
        TopK(normalize_axis(axis, x.rank), as_dim(k), largest), [x]
    )
    return values, indices
