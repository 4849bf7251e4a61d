"""Changes of element type."""

from __future__ import annotations

import math

from ferrule import ops
from ferrule.frontend import ConverterMap
from ferrule.ir import DType, Value, as_dtype
from ferrule_tensorflow.operands import require_shape

converters = ConverterMap()

_FRACTION_BITS = {"float64": 52, "float32": 23, "float16": 10, "bfloat16": 7}


def _unsigned(dtype: DType) -> DType:
    return as_dtype(f"uint{8 * dtype.itemsize}")


@converters.add("Cast")
def cast(x: Value, *, DstT: DType, Truncate: bool) -> Value:
    """With `Truncate`, a float loses the bits that the new type lacks, and is not rounded."""
    lost = _FRACTION_BITS.get(x.dtype.name, 0) - _FRACTION_BITS.get(DstT.name, math.inf)
    if Truncate and lost > 0:
        bits = ops.bitcast(x, _unsigned(x.dtype))
        x = ops.where(ops.is_nan(x), x, ops.bitcast(bits >> lost << lost, x.dtype))
    return ops.cast(x, DstT)


@converters.add("Bitcast")
def bitcast(x: Value, **attributes: DType) -> Value:
    """Between widths, the narrow type has one more axis, with the least significant part first."""
    dtype = attributes["type"]
    if dtype.itemsize == x.dtype.itemsize:
        return ops.bitcast(x, dtype)
    narrow, wide = sorted((x.dtype, dtype), key=lambda item: item.itemsize)
    shifts = ops.constant(range(0, 8 * wide.itemsize, 8 * narrow.itemsize), _unsigned(wide))
    bits = ops.bitcast(x, _unsigned(x.dtype))
    if dtype == narrow:
        return ops.bitcast(ops.cast(ops.unsqueeze(bits, [-1]) >> shifts, _unsigned(dtype)), dtype)
    require_shape(x, (*x.shape[:-1], shifts.size), "parts")
    return ops.bitcast(ops.reduce("sum", ops.cast(bits, shifts.dtype) << shifts, [-1]), dtype)
