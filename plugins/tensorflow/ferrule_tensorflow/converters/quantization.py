"""Ops that round floats to the levels of a quantised type, or read weights kept in one."""

from __future__ import annotations

from typing import Any

import numpy as np

from ferrule import ModelError, ops
from ferrule.frontend import ConverterMap, choose
from ferrule.ir import FLOAT32, DType, Value, finite_range
from ferrule_tensorflow.magnitudes import is_finite
from ferrule_tensorflow.operands import require_all, require_shape

converters = ConverterMap()


def _round_half_up(x: Value) -> Value:
    return ops.floor(x + 0.5)


def _with_nans(result: Value, x: Value, *, is_factor: bool) -> Value:
    """A result that is made from codes, with the NaNs of `x`, which no code stands for.

    A factor of an integer product must stay in codes, so there a NaN is an error.
    """
    if is_finite(x):
        return result
    if not is_factor or x.constant is not None:
        return ops.where(ops.is_nan(x), x, result)
    message = "a NaN has reached a fake quantisation whose layer runs on integers, which hold none"
    require_all(ops.equal(x, x), message)
    return result


def _fake_quantized(
    x: Value,
    low: Value,
    high: Value,
    *,
    divides: bool,
    num_bits: int,
    narrow_range: bool,
    is_factor: bool = False,
) -> Value:
    """The range is first moved so that 0 is one of its levels. A range of only 0 gives zeros.

    One of the ops `divides` by the step, and the others multiply by its inverse, which shows near
    a tie. The result is made from codes, so that a product of it can be computed in integers.
    """
    if not 2 <= num_bits <= 16:
        raise ModelError(f"num_bits is {num_bits}, not from 2 to 16")
    for bound in (low, high):
        require_shape(bound, x.shape[x.rank - low.rank :], "bounds")
    first, last = int(narrow_range), 2**num_bits - 1
    step = (high - low) / (last - first)
    zero_level = _round_half_up(ops.clip(first - low / step, first, last))
    bottom, top = (first - zero_level) * step, (last - zero_level) * step
    height = ops.clip(x, bottom, top) - bottom
    steps = height / step if divides else height * ((last - first) / (high - low))
    levels = _round_half_up(steps - (zero_level - first)) + zero_level
    dtype = np.uint8 if num_bits <= 8 else np.uint16
    result = ops.dequantize(ops.cast(levels, dtype), step, ops.cast(zero_level, dtype), FLOAT32)
    if step.constant is None or not step.constant.all():
        x = ops.where(ops.equal(step, 0), 0, x)
    return _with_nans(result, x, is_factor=is_factor and num_bits <= 8)


@converters.add("FakeQuantWithMinMaxVars")
def fake_quantize(x: Value, low: Value, high: Value, **levels: Any) -> Value:
    return _fake_quantized(x, low, high, divides=True, **levels)


@converters.add("FakeQuantWithMinMaxVarsPerChannel")
def fake_quantize_per_channel(x: Value, low: Value, high: Value, **levels: Any) -> Value:
    return _fake_quantized(x, low, high, divides=False, **levels)


@converters.add("FakeQuantWithMinMaxArgs")
def fake_quantize_by_attributes(x: Value, **levels: Any) -> Value:
    low, high = (ops.constant(levels.pop(name), FLOAT32) for name in ("min", "max"))
    return _fake_quantized(x, low, high, divides=False, **levels)


@converters.add("QuantizeAndDequantizeV2", "QuantizeAndDequantizeV4")
def quantize_and_dequantize(
    x: Value,
    low: Value,
    high: Value,
    *,
    signed_input: bool,
    num_bits: int,
    range_given: bool,
    narrow_range: bool,
    axis: int,
    round_mode: str = "HALF_TO_EVEN",
    is_factor: bool = False,
) -> Value:
    """The scale is the largest at which both ends of the range fit. An `axis` of -1 is none."""
    modes = {"HALF_TO_EVEN": ops.round_even, "HALF_UP": _round_half_up}
    rounded = choose("round_mode", round_mode, modes)
    if not 0 < num_bits < 63 - signed_input:
        raise ModelError(f"num_bits cannot be {num_bits}")
    others = [i for i in range(x.rank) if i != axis]
    if not range_given:
        numbers = ops.where(ops.is_nan(x), 0, x)  # 0 is within every range
        low, high = (ops.reduce(end, numbers, others, keepdims=True) for end in ("min", "max"))
    elif axis != -1:
        low, high = (ops.unsqueeze(bound, others) for bound in (low, high))
    last = 2.0 ** (num_bits - signed_input) - 1
    first = -last - (not narrow_range) if signed_input else 0.0
    unlimited = finite_range(x.dtype)[1]
    for_low = ops.where(first * low > 0, first / low, unlimited)
    for_high = ops.where(last * high > 0, last / high, unlimited)
    low_binds = for_low < for_high
    step = ops.where(low_binds, low / first, high / last)
    clipped = x
    if range_given:
        bottom, top = (
            ops.where(low_binds, low, first * step),
            ops.where(low_binds, last * step, high),
        )
        clipped = ops.maximum(ops.minimum(x, top), bottom)
    levels = rounded(clipped * ops.minimum(for_low, for_high))
    if x.dtype == FLOAT32 and num_bits <= 8 and (signed_input or range_given):  # they fit a byte
        codes = ops.cast(levels, np.int8 if signed_input else np.uint8)
        return _with_nans(ops.dequantize(codes, step, None, FLOAT32), x, is_factor=is_factor)
    return levels * step


@converters.add("QuantizeAndDequantizeV3")
def quantize_and_dequantize_by_operand(
    x: Value,
    low: Value,
    high: Value,
    num_bits: Value,
    *,
    signed_input: bool,
    range_given: bool,
    narrow_range: bool,
    axis: int,
    is_factor: bool = False,
) -> Value:
    return quantize_and_dequantize(
        x,
        low,
        high,
        signed_input=signed_input,
        num_bits=ops.to_ints(num_bits, "number of bits")[0],
        range_given=range_given,
        narrow_range=narrow_range,
        axis=axis,
        is_factor=is_factor,
    )


@converters.add("Dequantize")
def dequantize(
    x: Value, low: Value, high: Value, *, mode: str, narrow_range: bool, axis: int, dtype: DType
) -> Value:
    """The `quantize_weights` transform leaves this op behind each large constant."""
    least, most = map(float, finite_range(x.dtype))
    shape = [] if axis == -1 else [x.shape[axis], *[1] * (x.rank - 1 - axis)]
    levels, low, high = ops.cast(x, FLOAT32), ops.reshape(low, shape), ops.reshape(high, shape)
    step = (high - low) / (most - least)

    def from_minimum_on_a_level() -> Value:
        start = ops.sign(low) * _round_half_up(abs(low) / step) * step
        return ops.where(ops.equal(low, high), low, (levels - least) * step + start)

    def scaled() -> Value:
        above = high / most
        scale = ops.maximum(low / (least + narrow_range), above) if least else above
        return ops.dequantize(x, scale, None, FLOAT32)

    formulas = {
        "MIN_COMBINED": lambda: (levels - least) * step + low,
        "MIN_FIRST": from_minimum_on_a_level,
        "SCALED": scaled,
    }
    return ops.cast(choose("mode", mode, formulas)(), dtype)
