"""Changing a tensor's element type."""

from __future__ import annotations

from collections.abc import Callable, Collection
from contextvars import ContextVar

import numpy as np
from numpy.typing import DTypeLike

from ferrule.errors import ModelError
from ferrule.frozen import frozen
from ferrule.ir import (
    BOOL,
    FLOAT32,
    FLOAT64,
    INT32,
    Array,
    DType,
    Halves,
    Kind,
    Op,
    TensorType,
    Value,
    as_dtype,
    dims,
    finite_range,
    kind,
    register,
    widened,
)
from ferrule.ir.dtypes import is_half, is_narrow
from ferrule.ir.types import is_half_tensor
from ferrule.ops.basic.common import apply, common_dtype

source_operands: ContextVar[Callable[[], Collection[Value]]] = ContextVar("operands", default=tuple)
"""Gives the operands of the source node that is being converted, which `cast` asks for."""


@register
@frozen
class Cast(Op):
    """Convert between numeric types.

    Integers wrap around. Floats round to nearest even, through float32 on the way to a type that
    NumPy lacks. A float becomes an integer by truncation: NaN gives 0, the result saturates at the
    limits of a 32- or 64-bit type, and a smaller type takes the low bits of the int32 result.

    An `implicit` cast is not the model's own, but a step of some op between a 16-bit float and the
    type that it is computed in. It does not round to 16 bits: see `Halves`.
    """

    name = "cast"
    halves = Halves.COMPUTED
    dtype: DType
    implicit: bool = False

    def infer(self, x: TensorType) -> TensorType:
        result = TensorType(self.dtype, x.shape)
        for type_ in (x, result):
            common_dtype(self, Kind.BOOL | Kind.REAL | Kind.COMPLEX, type_)
        return result

    def reference(self, x: Array) -> Array:
        x = x.astype(widened(x.dtype), copy=False)
        if self.dtype == BOOL:
            return np.asarray(x != 0)
        if kind(x.dtype) is Kind.COMPLEX and kind(self.dtype) is not Kind.COMPLEX:
            x = x.real
        if kind(x.dtype) is Kind.FLOAT and kind(self.dtype) in Kind.INTEGER:
            x = _truncate(x, self.dtype if self.dtype.itemsize >= 4 else INT32)
        if self.implicit and is_half(self.dtype):
            return x.astype(FLOAT32)
        if is_narrow(self.dtype) and self.dtype != np.float16:
            x = x.astype(widened(self.dtype))
        return x.astype(self.dtype)

    def symbolic(self, x: Array) -> Array:
        return (
            np.asarray(np.frompyfunc(dims.not_equal, 2, 1)(x, 0), object)
            if self.dtype == BOOL
            else x
        )


def _truncate(x: Array, dtype: DType) -> Array:
    low, high = finite_range(dtype)
    whole = np.trunc(np.nan_to_num(x.astype(FLOAT64)))
    too_high = whole >= float(high + 1)  # a power of two, so exact
    fitting = np.where(too_high, 0, np.maximum(whole, float(low))).astype(dtype)
    return np.where(too_high, np.array(high, dtype), fitting)


@register
@frozen
class Bitcast(Op):
    """See each element's bits as another type of the same width."""

    name = "bitcast"
    dtype: DType

    def infer(self, x: TensorType) -> TensorType:
        result = TensorType(self.dtype, x.shape)
        for type_ in (x, result):
            common_dtype(self, Kind.BOOL | Kind.REAL | Kind.COMPLEX, type_)
        if x.dtype.itemsize != self.dtype.itemsize:
            raise ModelError(f"{x.dtype} and {self.dtype} differ in width")
        return result

    def reference(self, x: Array) -> Array:
        return x.view(self.dtype)


def cast(x: Value, dtype: DTypeLike) -> Value:
    """`x` in another numeric type. `Cast` has the rules.

    Where a converter brings what it has computed back to a 16-bit type of its node's operands, the
    value stays in float32, like any op's result. Every other cast rounds.
    """
    if is_half(target := as_dtype(dtype)):
        operands = source_operands.get()()
        halves = (operand.dtype for operand in operands if is_half_tensor(operand.type))
        if target in halves and x not in operands:
            return recast(x, target)
    return x if x.dtype == target else apply(Cast(target), x)


def recast(x: Value, dtype: DType) -> Value:
    """`cast` that need not round to 16 bits, as between a function and the type it computes in."""
    implicit = is_half(dtype) or is_half(x.dtype)
    return x if x.dtype == dtype else apply(Cast(dtype, implicit), x)


def bitcast(x: Value, dtype: DTypeLike) -> Value:
    """The bits of `x` as another type of the same width."""
    target = as_dtype(dtype)
    if target == BOOL:  # a boolean's byte is always 0 or 1
        return cast(bitcast(x, np.uint8), BOOL)
    return x if x.dtype == target else apply(Bitcast(target), x)


def precise(x: Array) -> Array:
    """`x` in the type that a reference computes in, so that it errs less than what it checks."""
    if kind(x.dtype) is Kind.FLOAT:
        return x.astype(FLOAT64)
    return x.astype(widened(x.dtype), copy=False)


def rounded(x: object, dtype: DType) -> Array:
    """A reference's result in the op's own type."""
    array = np.asarray(x)
    via_float32 = is_narrow(dtype) and kind(dtype) is Kind.FLOAT
    return (array.astype(FLOAT32) if via_float32 else array).astype(dtype, copy=False)
