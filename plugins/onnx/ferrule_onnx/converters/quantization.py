"""Linear quantisation, and matrix products and convolutions of its codes."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ferrule import ModelError, ops
from ferrule.frontend import ConverterMap
from ferrule.ir import FLOAT32, FLOAT64, DType, Kind, Value, dims, kind, require
from ferrule_onnx.quantized import (
    along,
    dynamic_quantize,
    integer_matmul,
    product_scale,
    requantize,
)
from ferrule_onnx.tensors import element_type
from ferrule_onnx.windows import padding_of, require_kernel_shape

converters = ConverterMap()


def _fitted(parameter: Value, x: Value, axis: int, block_size: int) -> Value:
    """A scale or zero point per tensor or axis, shaped to broadcast; or one per block, checked."""
    if block_size < 0:
        raise ModelError(f"block_size cannot be {block_size}")
    if not block_size or parameter.size == 1:
        return along(parameter, x, axis)
    axis = ops.normalize_axis(axis, x.rank)
    blocks = [*x.shape[:axis], dims.ceildiv(x.shape[axis], block_size), *x.shape[axis + 1 :]]
    require(
        dims.all_of(*map(dims.equal, parameter.shape, blocks)) if parameter.rank == x.rank else 0,
        f"a scale or zero point of shape {{}} does not fit {{}} in blocks of {block_size}",
        parameter.shape,
        x.shape,
    )
    return parameter


def _spread(parameter: Value, x: Value, axis: int, block_size: int) -> Value:
    """Any scale or zero point, shaped to broadcast against `x`."""
    parameter = _fitted(parameter, x, axis, block_size)
    if not block_size or not parameter.rank:
        return parameter
    return ops.gather(parameter, ops.iota(x.shape[axis]) // block_size, axis)


def _arithmetic_type(dtype: DType) -> DType:
    """The type in which a scale of `dtype` is applied: its own, unless that is unfit to divide."""
    if kind(dtype) in Kind.INTEGER:
        return FLOAT64
    return FLOAT32 if dtype.itemsize == 1 else dtype


@converters.add("QuantizeLinear", since=10)
def quantize_linear(
    x: Value,
    y_scale: Value,
    y_zero_point: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Value:
    dtype = element_type(output_dtype) if output_dtype else np.dtype(np.uint8)
    if y_zero_point is not None:
        if output_dtype and dtype != y_zero_point.dtype:
            raise ModelError(f"output_dtype is {dtype}, but the zero point is {y_zero_point.dtype}")
        dtype, y_zero_point = y_zero_point.dtype, _spread(y_zero_point, x, axis, block_size)
    division = _arithmetic_type(element_type(precision) if precision else y_scale.dtype)
    scale = _spread(ops.cast(y_scale, division), x, axis, block_size)
    saturates = bool(saturate) or not dtype.name.startswith("float8")
    return ops.quantize(ops.cast(x, division), scale, y_zero_point, dtype, saturate=saturates)


@converters.add("DequantizeLinear", since=10)
def dequantize_linear(
    x: Value,
    x_scale: Value,
    x_zero_point: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Value:
    dtype = element_type(output_dtype) if output_dtype else _arithmetic_type(x_scale.dtype)
    scale = _fitted(x_scale, x, axis, block_size)
    zero_point = None if x_zero_point is None else _fitted(x_zero_point, x, axis, block_size)
    block = block_size if block_size and x.size != 1 else 1
    return ops.dequantize(x, scale, zero_point, dtype, axis=axis, block=block)


converters.add("com.microsoft::QuantizeLinear")(quantize_linear)
converters.add("com.microsoft::DequantizeLinear")(dequantize_linear)
converters.add("DynamicQuantizeLinear", since=11)(dynamic_quantize)
converters.add("MatMulInteger", since=10)(integer_matmul)


@converters.add("QLinearMatMul", since=10)
def qlinear_matmul(
    a: Value,
    a_scale: Value,
    a_zero_point: Value,
    b: Value,
    b_scale: Value,
    b_zero_point: Value,
    y_scale: Value,
    y_zero_point: Value,
) -> Value:
    sums = integer_matmul(a, b, a_zero_point, b_zero_point)
    return requantize(sums, product_scale(a, a_scale, b, b_scale), y_scale, y_zero_point)


@converters.add("ConvInteger", since=10)
def conv_integer(
    x: Value,
    w: Value,
    x_zero_point: Value | None = None,
    w_zero_point: Value | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Sequence[int] | None = None,
    group: int = 1,
    kernel_shape: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> Value:
    require_kernel_shape(w, kernel_shape)
    return ops.integer_conv(
        x,
        w,
        None if x_zero_point is None else ops.reshape(x_zero_point, []),
        None if w_zero_point is None else ops.reshape(w_zero_point, [w_zero_point.size]),
        strides=strides,
        dilations=dilations,
        padding=padding_of(auto_pad, pads, x.rank - 2),
        groups=group,
    )


@converters.add("QLinearConv", since=10)
def qlinear_conv(
    x: Value,
    x_scale: Value,
    x_zero_point: Value,
    w: Value,
    w_scale: Value,
    w_zero_point: Value,
    y_scale: Value,
    y_zero_point: Value,
    bias: Value | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Sequence[int] | None = None,
    group: int = 1,
    kernel_shape: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> Value:
    sums = conv_integer(
        x,
        w,
        x_zero_point,
        w_zero_point,
        auto_pad=auto_pad,
        dilations=dilations,
        group=group,
        kernel_shape=kernel_shape,
        pads=pads,
        strides=strides,
    )
    if bias is not None:
        sums = sums + along(bias, sums, 1)
    unit = ops.reshape(x_scale, []) * along(w_scale, sums, 1)
    return requantize(sums, unit, y_scale, y_zero_point)
