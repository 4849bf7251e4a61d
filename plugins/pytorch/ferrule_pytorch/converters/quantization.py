"""The quantise and dequantise operators of exported models, and fake quantisation.

PyTorch multiplies by the inverse of a scale, which decides some ties otherwise than a division. It
takes that inverse, and the product, in the type that it has the scale in.
"""

from __future__ import annotations

import numpy as np

from ferrule import ModelError, ops
from ferrule.frontend import ConverterMap
from ferrule.ir import (
    FLOAT32,
    FLOAT64,
    INT32,
    INT64,
    DType,
    Kind,
    Operand,
    Value,
    finite_range,
    kind,
    require,
)
from ferrule_pytorch.semantics.promotion import converted

converters = ConverterMap()

_CODE_RANGES = {item: finite_range(item) for item in map(np.dtype, ("u1", "i1", "u2", "i2"))}


def _named(operator: str, *overloads: str) -> list[str]:
    return [f"quantized_decomposed::{operator}{overload}" for overload in ("", *overloads)]


def _scalar(operand: Operand, dtype: DType) -> Value:
    return ops.reshape(converted(operand, dtype), [])


def _zero_point(zero: Operand) -> Value:
    return ops.reshape(zero, []) if isinstance(zero, Value) else converted(zero, INT64)


def _along(parameter: Value, x: Value, axis: int) -> Value:
    later = x.rank - 1 - ops.normalize_axis(axis, x.rank)
    return ops.reshape(parameter, [parameter.size, *[1] * later])


def _in_steps(x: Value, scale: Value) -> Value:
    dtype = FLOAT64 if FLOAT64 in (x.dtype, scale.dtype) else FLOAT32
    return ops.cast(x, dtype) * ops.cast(1 / scale, dtype)


def _codes(steps: Value, zero: Value, low: Operand, high: Operand, dtype: DType) -> Value:
    """Ties round to even before the zero point is added."""
    return _clamped(ops.round_even(steps) + ops.cast(zero, steps.dtype), low, high, dtype)


def _shifted_codes(steps: Value, zero: Value, low: int, high: int, dtype: DType) -> Value:
    """Ties round to even after the zero point is added."""
    return _clamped(ops.round_even(steps + ops.cast(zero, steps.dtype)), low, high, dtype)


def _clamped(levels: Value, low: Operand, high: Operand, dtype: DType) -> Value:
    return ops.cast(ops.clip(levels, *(_scalar(end, levels.dtype) for end in (low, high))), dtype)


@converters.add(*_named("quantize_per_tensor", ".tensor", ".tensor2"))
def quantize_per_tensor(
    x: Value, scale: Operand, zero: Operand, low: Operand, high: Operand, dtype: DType
) -> Value:
    steps = ops.widen(x) * ops.cast(1 / _scalar(scale, FLOAT64), FLOAT32)
    return _codes(steps, _zero_point(zero), low, high, dtype)


@converters.add(*_named("dequantize_per_tensor", ".tensor", ".tensor2"))
def dequantize_per_tensor(
    codes: Value, scale: Operand, zero: Operand, *_: object, out_dtype: DType | None
) -> Value:
    return ops.dequantize(codes, _scalar(scale, FLOAT32), _zero_point(zero), out_dtype or FLOAT32)


@converters.add(*_named("quantize_per_channel"))
def quantize_per_channel(
    x: Value, scales: Value, zeros: Value, axis: int, low: int, high: int, dtype: DType
) -> Value:
    return _codes(_in_steps(x, _along(scales, x, axis)), _along(zeros, x, axis), low, high, dtype)


@converters.add(*_named("dequantize_per_channel"))
def dequantize_per_channel(
    codes: Value, scales: Value, zeros: Value | None, axis: int, *_: object, out_dtype: DType | None
) -> Value:
    zeros = None if zeros is None else _along(zeros, codes, axis)
    return ops.dequantize(codes, _along(scales, codes, axis), zeros, out_dtype or FLOAT32)


@converters.add(*_named("quantize_per_token"))
def quantize_per_token(
    x: Value, scales: Value, zeros: Value, low: int, high: int, dtype: DType
) -> Value:
    return _shifted_codes(_in_steps(x, scales), zeros, low, high, dtype)


@converters.add(*_named("dequantize_per_token"))
def dequantize_per_token(
    codes: Value, scales: Value, zeros: Value, _low: int, _high: int, _: DType, result: DType
) -> Value:
    return ops.dequantize(codes, scales, zeros, result)


@converters.add(*_named("quantize_per_channel_group"))
def quantize_per_group(
    x: Value, scales: Value, zeros: Value, low: int, high: int, dtype: DType, _group: int
) -> Value:
    require(ops.to_dim(ops.reduce("min", ops.equal(x, x)), signed=False), "it takes no NaN")
    count = scales.size // x.shape[0]
    groups = ops.reshape(x, [x.shape[0], count, x.shape[1] // count])
    scales, zeros = (ops.reshape(item, [x.shape[0], count, 1]) for item in (scales, zeros))
    return ops.reshape(quantize_per_token(groups, scales, zeros, low, high, dtype), x.shape)


@converters.add(*_named("dequantize_per_channel_group"))
def dequantize_per_group(
    codes: Value,
    scales: Value,
    zeros: Value | None,
    _low: int,
    _high: int,
    _: DType,
    group: int,
    result: DType,
) -> Value:
    shape = [codes.shape[0], scales.size // codes.shape[0]]
    zeros = None if zeros is None else ops.reshape(zeros, shape)
    return ops.dequantize(codes, ops.reshape(scales, shape), zeros, result, axis=1, block=group)


def _range_with_zero(x: Value, axes: list[int] | None = None) -> tuple[Value, Value]:
    low = ops.minimum(ops.reduce("min", x, axes, keepdims=True), 0)
    return low, ops.maximum(ops.reduce("max", x, axes, keepdims=True), 0)


def _parameters(scale: Value, zero: Value, dtype: DType) -> list[Value]:
    """By way of the codes' type, so that the zero point is known to be a code."""
    return [ops.cast(scale, FLOAT64), ops.cast(ops.cast(zero, dtype), INT64)]


@converters.add("quantized_decomposed::choose_qparams.tensor")
def choose_parameters(x: Value, first: int, last: int, least: float, dtype: DType) -> list[Value]:
    low, high = (ops.reshape(end, [1]) for end in _range_with_zero(x))
    scale = ops.maximum(ops.widen((high - low) / (last - first)), least)
    zero = ops.clip(first - ops.round_even(ops.widen(low) / scale), first, last)
    return _parameters(scale, zero, dtype)


@converters.add("quantized_decomposed::choose_qparams_symmetric.tensor")
def choose_symmetric_parameters(
    x: Value, first: int, last: int, least: float, dtype: DType
) -> list[Value]:
    low, high = (ops.reshape(end, [1]) for end in _range_with_zero(x))
    scale = ops.maximum(ops.widen(ops.maximum(-low, high) / ((last - first) / 2)), least)
    return _parameters(scale, ops.constant([128 * (dtype == np.uint8)]), dtype)


@converters.add(*_named("choose_qparams_per_token"))
def choose_symmetric_parameters_per_token(x: Value, dtype: DType) -> list[Value]:
    if dtype != np.int8:
        raise ModelError(f"it chooses parameters for int8, not for {dtype}")
    scale = ops.maximum(ops.widen(ops.reduce("max", abs(x), [-1], keepdims=True)), 1e-5) / 127
    return [ops.cast(scale, FLOAT64), ops.broadcast_to(ops.constant(0, INT64), scale.shape)]


@converters.add(*_named("choose_qparams_per_token_asymmetric"))
def choose_parameters_per_token(x: Value, _: DType) -> list[Value]:
    """They are for int8, whatever type is named. The end that errs less sets the zero point."""
    low, high = _range_with_zero(x, [-1])
    scale = ops.maximum((high - low) / 255, float(np.finfo(np.float32).eps))
    low, high = low / scale, high / scale
    zero = ops.where((low - 128) + (high + 127) > 0, -128 - low, 127 - high)
    return _parameters(scale, ops.round_even(ops.clip(zero, -128, 127)), np.dtype(np.int8))


def _faked(x: Value, scale: Value, zero: Value, low: int, high: int) -> Value:
    """`x` through codes of the smallest type that holds them. A NaN takes the lowest."""
    holding = (item for item, (least, most) in _CODE_RANGES.items() if least <= low <= high <= most)
    dtype = next(holding, INT32)
    scale = ops.cast(scale, FLOAT32)
    steps = _in_steps(x, scale)
    if kind(zero.dtype) is Kind.FLOAT:  # it is added before the rounding
        codes = ops.quantize(steps + ops.cast(zero, steps.dtype), 1, None, dtype, ends=(low, high))
    else:
        codes = ops.quantize(steps, 1, zero, dtype, ends=(low, high))
    return ops.dequantize(codes, scale, zero, x.dtype)


@converters.add(
    "aten::fake_quantize_per_tensor_affine", "aten::fake_quantize_per_tensor_affine.tensor_qparams"
)
def fake_quantize_per_tensor(x: Value, scale: Operand, zero: Operand, low: int, high: int) -> Value:
    return _faked(x, _scalar(scale, FLOAT32), ops.cast(_zero_point(zero), INT64), low, high)


@converters.add("aten::fake_quantize_per_channel_affine")
def fake_quantize_per_channel(
    x: Value, scales: Value, zeros: Value, axis: int, low: int, high: int
) -> Value:
    return _faked(x, _along(scales, x, axis), _along(zeros, x, axis), low, high)


@converters.add(*_named("fake_quant_per_channel"))
def fake_quantize_in_floats(
    x: Value, scales: Value, zeros: Value, axis: int, low: int, high: int
) -> Value:
    """This one makes no integers in PyTorch, so it keeps a NaN."""
    return ops.where(ops.is_nan(x), x, fake_quantize_per_channel(x, scales, zeros, axis, low, high))
