"""Linear quantisation, in which a code stands for `(code - zero_point) * scale`."""

from __future__ import annotations

import numpy as np
from numpy.typing import DTypeLike

from ferrule.errors import ModelError, UnsupportedError
from ferrule.frozen import frozen
from ferrule.ir import (
    FLOAT32,
    INT32,
    Array,
    DType,
    Kind,
    Op,
    Operand,
    Shape,
    TensorType,
    Value,
    as_dtype,
    dims,
    finite_range,
    kind,
    register,
    widened,
)
from ferrule.ops.basic.casting import Cast, cast
from ferrule.ops.basic.common import (
    apply,
    broadcast_shapes,
    common_dtype,
    normalize_axis,
    require_broadcasts_to,
    with_axis,
)
from ferrule.ops.basic.elementwise import clip, round_even, where, widen
from ferrule.ops.basic.literals import constant
from ferrule.ops.basic.movement import Reshape, broadcast_to, concrete, reshape
from ferrule.ops.tensor.creation import iota
from ferrule.ops.tensor.indexing import gather

_WIDEST_CODE = 2
"""In bytes. Float32 holds the difference of two such integers exactly."""


def is_matrix(shape: Shape) -> bool:
    """Whether a constant looks like weights, and not like a bias or a number."""
    return sum(size != 1 for size in shape) >= 2


@register
@frozen
class Dequantize(Op):
    """`(codes - zero) * scale` in float32, for codes of up to 16 bits.

    `zero` has the codes' type. Each `block` codes along `axis` share their parameters, which
    broadcast to the codes' shape with that axis counted in blocks.

    It is an op so that rewrites can find the codes behind a float tensor, and so that weights stay
    as small as their codes: only its decomposition is folded.
    """

    name = "dequantize"
    axis: int = 0
    block: int = 1

    def infer(self, codes: TensorType, scale: TensorType, zero: TensorType) -> TensorType:
        dtype = common_dtype(self, Kind.REAL, codes, zero)
        if dtype.itemsize > _WIDEST_CODE or common_dtype(self, Kind.FLOAT, scale) != FLOAT32:
            raise UnsupportedError(f"{self.name} does not take {codes} with a scale {scale}")
        if not (self.block == 1 or (self.block > 1 and 0 <= self.axis < codes.rank)):
            raise ModelError(f"{codes} has no blocks of {self.block} along axis {self.axis}")
        for parameter in (scale, zero):
            require_broadcasts_to(parameter.shape, self.blocks(codes.shape))
        return TensorType(FLOAT32, codes.shape)

    def blocks(self, shape: Shape) -> Shape:
        """The shape that the parameters broadcast to."""
        if self.block == 1:
            return shape
        return with_axis(shape, self.axis, dims.ceildiv(shape[self.axis], self.block))

    def reference(self, codes: Array, scale: Array, zero: Array) -> Array:
        if self.block > 1:
            chosen = np.arange(codes.shape[self.axis]) // self.block
            shape = concrete(self.blocks(codes.shape))
            scale, zero = (np.broadcast_to(x, shape).take(chosen, self.axis) for x in (scale, zero))
        return np.asarray((codes.astype(FLOAT32) - zero.astype(FLOAT32)) * scale)

    def decompose(self, codes: Value, scale: Value, zero: Value) -> Value:
        zero_point = None if _is_zero(zero) else self.spread(zero, codes.shape)
        return _arithmetic(codes, self.spread(scale, codes.shape), zero_point, FLOAT32)

    def spread(self, parameter: Value, shape: Shape) -> Value:
        """A scale or zero point in a shape that broadcasts to the codes' own."""
        if self.block == 1 or parameter.size == 1:
            return parameter
        chosen = iota(shape[self.axis]) // self.block
        return gather(broadcast_to(parameter, self.blocks(shape)), chosen, self.axis)

    def is_worth_folding(self, codes: TensorType, *_: TensorType) -> bool:
        return not is_matrix(codes.shape)


def quantize(
    x: Value,
    scale: Operand,
    zero_point: Value | None,
    dtype: DTypeLike,
    *,
    saturate: bool = True,
    ends: tuple[int, int] | None = None,
) -> Value:
    """The codes of `dtype` that are nearest to the floats `x`; the parameters broadcast.

    The division is made in the type of `x`, and its ties round to even before the zero point is
    added. Integer codes stop at `ends`, which are by default those of their type, and a NaN gives
    the lowest. Float codes stop at the ends of their range with `saturate`.
    """
    target, steps = as_dtype(dtype), widen(x / scale)
    zero = constant(0, steps.dtype) if zero_point is None else cast(zero_point, steps.dtype)
    if kind(target) in Kind.INTEGER:
        low, high = ends or finite_range(target)
        return _saturated(round_even(steps), zero, low, high, target)
    codes = steps if zero_point is None else steps + zero
    return cast(clip(codes, *finite_range(target)) if saturate else codes, target)


def _saturated(steps: Value, zero: Value, low: float, high: float, dtype: DType) -> Value:
    """A cast makes 0 of a NaN, so codes are counted from `low` until they are integers.

    That keeps a quantiser a straight line of nodes. Wide codes would round if they were so counted.
    """
    if dtype.itemsize > _WIDEST_CODE:
        codes = steps + zero
        return cast(where(codes > low, clip(codes, high=high), low), dtype)
    start = zero - low
    counts = clip(steps if start.rank == 0 and _is_zero(start) else steps + start, 0, high - low)
    if low == 0:
        return cast(counts, dtype)
    return cast(cast(cast(counts, f"uint{8 * dtype.itemsize}"), INT32) + low, dtype)


def dequantize(
    codes: Value,
    scale: Value,
    zero_point: Value | None,
    dtype: DTypeLike,
    *,
    axis: int = -1,
    block: int = 1,
) -> Value:
    """The floats that `codes` stand for, rounded to `dtype` once; the parameters broadcast.

    With a `block`, they have one element for each run of that many codes along `axis`. Products of
    the results are computed from the codes.
    """
    target, parameters = as_dtype(dtype), [scale] if zero_point is None else [scale, zero_point]
    if block == 1:
        op = Dequantize()
        codes = broadcast_to(codes, broadcast_shapes(codes.shape, *(x.shape for x in parameters)))
    else:
        op = Dequantize(normalize_axis(axis, codes.rank), block)
        op = Dequantize() if block > 1 and op.blocks(codes.shape)[op.axis] == 1 else op
    if codes.dtype.itemsize <= _WIDEST_CODE and widened(target) == FLOAT32:
        zero = _as_code(zero_point, codes.dtype)
        if zero is not None:
            return cast(apply(op, codes, _shrunk(cast(scale, FLOAT32)), _shrunk(zero)), target)
    scale = op.spread(scale, codes.shape)
    zero_point = None if zero_point is None else op.spread(zero_point, codes.shape)
    return cast(_arithmetic(codes, scale, zero_point, widened(target)), target)


def _arithmetic(codes: Value, scale: Value, zero: Value | None, dtype: DType) -> Value:
    if zero is not None:
        exact = INT32 if kind(codes.dtype) | kind(zero.dtype) in Kind.INTEGER else dtype
        codes = cast(codes, exact) - cast(zero, exact)
    return cast(codes, dtype) * cast(scale, dtype)


def _as_code(zero: Value | None, dtype: DType) -> Value | None:
    """A zero point in the codes' type, if that is known to hold it."""
    if zero is None:
        nothing = constant(0, dtype)
        return nothing if _is_zero(nothing) else None  # a type may have no zero
    if zero.dtype == dtype:
        return zero
    if (array := zero.constant) is not None:
        narrow = Cast(dtype).reference(array)
        fits = np.array_equal(narrow.astype(np.float64), array.astype(np.float64))
        return constant(narrow) if fits else None
    if zero.producer is not None and isinstance(zero.producer.op, Reshape):
        code = _as_code(zero.producer.inputs[0], dtype)
        return None if code is None else reshape(code, zero.shape)
    if zero.producer is not None and isinstance(zero.producer.op, Cast):
        (source,) = zero.producer.inputs
        is_exact = kind(dtype) in Kind.INTEGER and zero.dtype.itemsize > _WIDEST_CODE
        keeps_sign = kind(zero.dtype) is not Kind.UNSIGNED
        return source if source.dtype == dtype and is_exact and keeps_sign else None
    return None


def _shrunk(parameter: Value) -> Value:
    """A parameter that is one number throughout as a scalar."""
    array = parameter.constant
    if array is not None and array.size and (array == array.flat[0]).all():
        return constant(array.flat[0], array.dtype)
    return reshape(parameter, []) if parameter.size == 1 else parameter


def _is_zero(value: Value) -> bool:
    array = value.constant
    return array is not None and not array.astype(widened(array.dtype), copy=False).any()
