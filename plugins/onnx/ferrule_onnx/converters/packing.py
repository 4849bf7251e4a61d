"""Reading weights whose small codes are packed into bytes."""

from __future__ import annotations

import math
from collections.abc import Sequence

import ferrule_onnx.gguf as gguf
from ferrule import ModelError, UnsupportedError, ops
from ferrule.frontend import ConverterMap
from ferrule.ir import Value, dims, require
from ferrule_onnx.protos import TensorProto
from ferrule_onnx.tensors import element_type

converters = ConverterMap()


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
