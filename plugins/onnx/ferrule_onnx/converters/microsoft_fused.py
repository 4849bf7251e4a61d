"""What ONNX Runtime's optimiser leaves in a file, apart from the layers of transformers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ferrule import ModelError, ops
from ferrule.frontend import Context, ConverterMap, SourceGraph, SourceNode, choose, quoted
from ferrule.ir import Value
from ferrule_onnx.converters.convolution import conv
from ferrule_onnx.converters.products import gemm

converters = ConverterMap()

_CONV_PARAMETERS = {
    **dict.fromkeys(("Relu", "Tanh", "Sigmoid", "HardSwish"), ()),
    "LeakyRelu": ("alpha",),
    "HardSigmoid": ("alpha", "beta"),
    "Clip": ("min", "max"),
}
_OLDEST_OPSETS = {"Clip": 6, "HardSwish": 14, "ThresholdedRelu": 10}
"""Where an activation takes its parameters as attributes, if not in the usual opset."""

_USUAL_OPSET = 9


def _standard(
    context: Context, op_type: str, version: int, *inputs: Value | None, **attributes: object
) -> Value:
    """What an operator of the default domain gives."""
    names = [f"input {index}" for index in range(len(inputs))]
    node = SourceNode(context.node.name, op_type, names, ["output"], attributes, version)
    return context.inline(SourceGraph(names, [node], ["output"]), *inputs)[0]


def _activated(context: Context, x: Value, activation: str, **parameters: float) -> Value:
    version = _OLDEST_OPSETS.get(activation, _USUAL_OPSET)
    return _standard(context, activation, version, x, **parameters) if activation else x


@converters.add("com.microsoft::FusedConv")
def fused_conv(
    x: Value,
    weights: Value,
    bias: Value | None = None,
    residual: Value | None = None,
    *,
    context: Context,
    activation: str = "",
    activation_params: Sequence[float] = (),
    **attributes: Any,
) -> Value:
    names = choose("activation", activation, {"": (), **_CONV_PARAMETERS})
    if len(names) != len(activation_params):
        raise ModelError(f"{quoted(activation)} takes {len(names)} `activation_params`")
    result = conv(x, weights, bias, **attributes)
    result = result if residual is None else result + residual
    return _activated(
        context, result, activation, **dict(zip(names, activation_params, strict=True))
    )


@converters.add("com.microsoft::FusedGemm")
def fused_gemm(
    a: Value,
    b: Value,
    c: Value | None = None,
    *,
    context: Context,
    activation: str = "",
    **attributes: Any,
) -> Value:
    prefix = "activation_"
    own = {key: item for key, item in attributes.items() if not key.startswith(prefix)}
    parameters = {key.removeprefix(prefix): attributes[key] for key in attributes.keys() - own}
    return _activated(context, gemm(a, b, c, **own), activation, **parameters)


def _alias(op_type: str, version: int) -> Callable[..., Value]:
    def convert(*inputs: Value | None, context: Context, **attributes: Any) -> Value:
        return _standard(context, op_type, version, *inputs, **attributes)

    return convert


# ONNX Runtime had these before ONNX did.
for _name, _standard_name, _version in [
    ("com.microsoft::ExpandDims", "Unsqueeze", 13),
    ("com.microsoft::GatherND", "GatherND", 11),
    ("com.microsoft::GridSample", "GridSample", 16),
    ("com.microsoft::TransposeMatMul", "com.microsoft::FusedMatMul", 1),
    ("com.microsoft::Trilu", "Trilu", 14),
    ("DynamicSlice", "Slice", 10),
    ("MemcpyFromHost", "Identity", 1),
    ("MemcpyToHost", "Identity", 1),
]:
    converters.add(_name)(_alias(_standard_name, _version))


@converters.add("com.microsoft::QLinearConv")
def quantized_conv(
    x: Value, *others: Value | None, context: Context, channels_last: int = 0, **attributes: Any
) -> Value:
    image = ops.move_axis(x, -1, 1) if channels_last else x
    result = _standard(context, "QLinearConv", 10, image, *others, **attributes)
    return ops.move_axis(result, 1, -1) if channels_last else result


@converters.add("com.microsoft::NhwcMaxPool")
def max_pool_with_channels_last(x: Value, *, context: Context, **attributes: Any) -> Value:
    result = _standard(context, "MaxPool", 12, ops.move_axis(x, -1, 1), **attributes)
    return ops.move_axis(result, 1, -1)
