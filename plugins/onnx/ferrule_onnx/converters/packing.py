"""Operators that pack small codes into bytes, and that read them back."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from onnx import TensorProto

from ferrule import ModelError, UnsupportedError, ops
from ferrule.frontend import Context, ConverterMap
from ferrule.ir import Value, dims, require
from ferrule_onnx import gguf
from ferrule_onnx.functions import expand_schema_function
from ferrule_onnx.tensors import element_type

converters = ConverterMap()


@converters.add("Pack", "Unpack", since=29)
def pack_or_unpack(*inputs: Value, context: Context, **attributes: Any) -> list[Value]:
    return expand_schema_function(context, inputs, attributes)


@converters.add("DequantizePacked", since=29)
def dequantize_packed(
    x: Value,
    *,
    format: str,  # noqa: A002
    shape: Sequence[int],
    output_dtype: int = TensorProto.FLOAT,
) -> Value:
    layout = gguf.FORMATS.get(format)
    if layout is None:
        raise UnsupportedError(f"the format {format!r} is not one of {', '.join(gguf.FORMATS)}")
    if not shape or min(shape) < 0 or shape[-1] % layout.elements:
        raise ModelError(f"rows of shape {tuple(shape)} are not blocks of {layout.elements}")
    blocks, size = math.prod(shape) // layout.elements, sum(layout.fields)
    fits = dims.equal(x.size, blocks * size)
    require(fits, "shape {} takes {} bytes, not {}", tuple(shape), blocks * size, x.size)
    fields = ops.split(ops.reshape(x, [blocks, size]), layout.fields, 1)
    return ops.cast(ops.reshape(layout.decode(*fields), shape), element_type(output_dtype))
