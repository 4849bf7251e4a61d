"""Changes of element type and of quantisation."""

from __future__ import annotations

import numpy as np

from ferrule import ModelError, ops
from ferrule.frontend import Context, ConverterMap, choose
from ferrule.ir import FLOAT32, Kind, Value, finite_range, kind
from ferrule_tflite.floats import node_of

converters, verbatim = ConverterMap(), ConverterMap()


@converters.add("DEQUANTIZE", "QUANTIZE")
def as_float32(x: Value) -> Value:
    """`on_floats` does the rest. Codes that lack a scale are left for it to refuse."""
    return ops.cast(x, FLOAT32) if kind(x.dtype) is Kind.FLOAT else x


@verbatim.add("DENSIFY")
def densify(x: Value) -> Value:
    """The reader has expanded it."""
    return x


@verbatim.add("CAST")
def cast(x: Value, *, context: Context) -> Value:
    """A float saturates, even in a type so narrow that Ferrule's own cast would wrap it around."""
    dtype = node_of(context).results[0].dtype
    if kind(x.dtype) is Kind.COMPLEX and kind(dtype) is not Kind.COMPLEX:
        x = ops.complex_parts(x)[0]
    if kind(x.dtype) is Kind.FLOAT and kind(dtype) in Kind.INTEGER and dtype.itemsize < 4:
        x = ops.clip(ops.widen(x), *finite_range(dtype))
    return ops.cast(x, dtype)


@verbatim.add("BITCAST")
def bitcast(x: Value, *, context: Context) -> Value:
    return ops.regroup_bits(x, node_of(context).results[0].dtype)


@converters.add("FAKE_QUANT")
def fake_quantize(x: Value, *, low: float, high: float, num_bits: int, narrow_range: bool) -> Value:
    """The range moves so that 0 is one of its levels."""
    if not (2 <= num_bits <= 16 and low < high):
        raise ModelError(f"it cannot divide the range from {low} to {high} by {num_bits} bits")
    choose("narrow_range", narrow_range, {False: None})  # as in LiteRT
    steps = 2**num_bits - 1
    scale = np.float32(high - low) / np.float32(steps)
    below = float(np.clip(np.floor(-low / scale + 0.5), 0, steps))
    level = ops.floor(ops.clip(x / float(scale) + below, 0, steps) + 0.5)
    return (level - below) * float(scale)
