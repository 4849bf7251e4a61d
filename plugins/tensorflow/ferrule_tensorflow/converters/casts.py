"""Changes of element type."""

from __future__ import annotations

import math

from ferrule import ops
from ferrule.frontend import ConverterMap
from ferrule.ir import DType, Value

converters = ConverterMap()

_FRACTION_BITS = {"float64": 52, "float32": 23, "float16": 10, "bfloat16": 7}


@converters.add("Cast")
def cast(x: Value, *, DstT: DType, Truncate: bool) -> Value:
    """With `Truncate`, a float loses the bits that the new type lacks, and is not rounded."""
    lost = _FRACTION_BITS.get(x.dtype.name, 0) - _FRACTION_BITS.get(DstT.name, math.inf)
    if Truncate and lost > 0:
        bits = ops.bitcast(x, f"uint{8 * x.dtype.itemsize}")
        x = ops.where(ops.is_nan(x), x, ops.bitcast(bits >> lost << lost, x.dtype))
    return ops.cast(x, DstT)


@converters.add("Bitcast")
def bitcast(x: Value, **attributes: DType) -> Value:
    return ops.regroup_bits(x, attributes["type"])
