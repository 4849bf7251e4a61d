"""The operators that ONNX Runtime's quantiser writes. Most dequantise, compute and quantise."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence

from ferrule import ModelError, ops
from ferrule.frontend import ConverterMap
from ferrule.ir import FLOAT32, DType, Value, dims
from ferrule_onnx.quantized import dynamic_quantize, integer_matmul, product_scale, requantize
from ferrule_onnx.windows import padding_of

converters = ConverterMap()


def _scalars(scale: Value | None, zero_point: Value | None) -> tuple[Value, Value | None]:
    if scale is None:
        raise ModelError("it lacks a scale")
    return ops.reshape(scale, []), None if zero_point is None else ops.reshape(zero_point, [])


def _decoded(codes: Value, scale: Value | None, zero_point: Value | None) -> Value:
    return ops.dequantize(codes, *_scalars(scale, zero_point), FLOAT32)


def _encoded(x: Value, scale: Value | None, zero_point: Value | None, dtype: DType) -> Value:
    return ops.quantize(x, *_scalars(scale, zero_point), dtype)


def _through_floats(
    function: Callable[[Value], Value], x: Value, parameters: Sequence[Value | None]
) -> Value:
    """Apply `function` to codes. `parameters` are their scale and zero point, then the result's."""
    if len(parameters) not in (3, 4):
        raise ModelError(f"it takes 4 or 5 inputs, not {len(parameters) + 1}")
    x_scale, x_zero_point, y_scale, y_zero_point = [*parameters, None][:4]
    return _encoded(function(_decoded(x, x_scale, x_zero_point)), y_scale, y_zero_point, x.dtype)


def _binary(function: Callable[[Value, Value], Value]) -> Callable[..., Value]:
    def convert(
        a: Value,
        a_scale: Value,
        a_zero_point: Value | None = None,
        b: Value | None = None,
        *parameters: Value | None,
    ) -> Value:
        if b is None:
            raise ModelError("it lacks its input 'B'")
        left = _decoded(a, a_scale, a_zero_point)
        return _through_floats(lambda right: function(left, right), b, parameters)

    return convert


converters.add("com.microsoft::QLinearAdd")(_binary(operator.add))
converters.add("com.microsoft::QLinearMul")(_binary(operator.mul))


@converters.add("com.microsoft::QLinearSigmoid")
def qlinear_sigmoid(x: Value, *parameters: Value | None) -> Value:
    return _through_floats(ops.sigmoid, x, parameters)


@converters.add("com.microsoft::QLinearLeakyRelu")
def qlinear_leaky_relu(x: Value, *parameters: Value | None, alpha: float = 0.01) -> Value:
    return _through_floats(lambda real: ops.leaky_relu(real, alpha), x, parameters)


@converters.add("com.microsoft::QLinearSoftmax")
def qlinear_softmax(x: Value, *parameters: Value | None, opset: int, axis: int = -1) -> Value:
    axis = ops.normalize_axis(axis, x.rank)
    shape = x.shape if opset >= 13 else [*x.shape[:axis], dims.product(x.shape[axis:])]
    result = _through_floats(
        lambda real: ops.softmax(real, axis), ops.reshape(x, shape), parameters
    )
    return ops.reshape(result, x.shape)


@converters.add("com.microsoft::QLinearConcat")
def qlinear_concat(y_scale: Value, y_zero_point: Value, *triples: Value, axis: int) -> Value:
    if len(triples) % 3:
        raise ModelError("each tensor to join needs a scale and a zero point")
    parts = [_decoded(*triples[at : at + 3]) for at in range(0, len(triples), 3)]
    codes = [_encoded(part, y_scale, y_zero_point, y_zero_point.dtype) for part in parts]
    return ops.concat(codes, axis)


@converters.add("com.microsoft::QLinearWhere")
def qlinear_where(
    condition: Value,
    x: Value,
    x_scale: Value,
    x_zero_point: Value,
    y: Value,
    *parameters: Value | None,
) -> Value:
    if_true = _decoded(x, x_scale, x_zero_point)
    return _through_floats(lambda if_false: ops.where(condition, if_true, if_false), y, parameters)


@converters.add("com.microsoft::QLinearGlobalAveragePool")
def qlinear_global_average_pool(x: Value, *parameters: Value, channels_last: int = 0) -> Value:
    axes = range(1, x.rank - 1) if channels_last else range(2, x.rank)
    return _through_floats(lambda real: ops.mean(real, axes, keepdims=True), x, parameters)


@converters.add("com.microsoft::QLinearAveragePool")
def qlinear_average_pool(
    x: Value,
    *parameters: Value | None,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    channels_last: int = 0,
    count_include_pad: int = 0,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> Value:
    channels = -1 if channels_last else 1

    def pool(real: Value) -> Value:
        pooled = ops.average_pool(
            ops.move_axis(real, channels, 1),
            kernel_shape,
            strides=strides,
            padding=padding_of(auto_pad, pads, len(kernel_shape)),
            ceil_mode=bool(ceil_mode),
            count_padding=bool(count_include_pad),
        )
        return ops.move_axis(pooled, 1, channels)

    return _through_floats(pool, x, parameters)


@converters.add("com.microsoft::MatMulInteger16")
def matmul_integer_16(a: Value, b: Value) -> Value:
    product = integer_matmul(a, b)
    return ops.cast(product, "uint32") if a.dtype.kind == b.dtype.kind == "u" else product


@converters.add("com.microsoft::MatMulIntegerToFloat")
def matmul_integer_to_float(
    a: Value,
    b: Value,
    a_scale: Value,
    b_scale: Value,
    a_zero_point: Value | None = None,
    b_zero_point: Value | None = None,
    bias: Value | None = None,
) -> Value:
    sums = integer_matmul(a, b, a_zero_point, b_zero_point)
    product = ops.dequantize(sums, product_scale(a, a_scale, b, b_scale), None, a_scale.dtype)
    return product if bias is None else product + bias


@converters.add("com.microsoft::DynamicQuantizeMatMul")
def dynamic_quantize_matmul(
    a: Value, b: Value, b_scale: Value, b_zero_point: Value | None = None, bias: Value | None = None
) -> Value:
    codes, scale, zero_point = dynamic_quantize(a)
    return matmul_integer_to_float(codes, b, scale, b_scale, zero_point, b_zero_point, bias)


@converters.add("com.microsoft::QGemm")
def quantized_gemm(
    a: Value,
    a_scale: Value,
    a_zero_point: Value,
    b: Value,
    b_scale: Value,
    b_zero_point: Value,
    c: Value | None = None,
    y_scale: Value | None = None,
    y_zero_point: Value | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    a = ops.transpose(a, [1, 0] if transA else [0, 1])
    b = ops.transpose(b, [1, 0] if transB else [0, 1])
    sums = integer_matmul(a, b, a_zero_point, b_zero_point)
    if c is not None:
        sums = sums + ops.broadcast_to(c, sums.shape)
    unit = product_scale(a, a_scale * alpha, b, b_scale)
    if y_scale is None:
        return ops.dequantize(sums, unit, None, FLOAT32)
    if y_zero_point is None:
        raise ModelError("y_scale and y_zero_point go together")
    return requantize(sums, unit, y_scale, y_zero_point)
