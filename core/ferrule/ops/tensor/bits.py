"""Reading the bits of a tensor as a type of another width."""

from __future__ import annotations

from ferrule.ir import DType, Value, as_dtype, dims, require
from ferrule.ops.basic.casting import bitcast, cast
from ferrule.ops.basic.literals import constant
from ferrule.ops.tensor.reduction import reduce
from ferrule.ops.tensor.shaping import unsqueeze


def regroup_bits(x: Value, dtype: DType) -> Value:
    """`bitcast` to any width. The narrower type has one more axis, with the lowest part first."""
    if dtype.itemsize == x.dtype.itemsize:
        return bitcast(x, dtype)
    narrow, wide = sorted((x.dtype, dtype), key=lambda item: item.itemsize)
    shifts = constant(range(0, 8 * wide.itemsize, 8 * narrow.itemsize), _unsigned(wide))
    bits = bitcast(x, _unsigned(x.dtype))
    if dtype == narrow:
        return bitcast(cast(unsqueeze(bits, [-1]) >> shifts, _unsigned(dtype)), dtype)
    fits = dims.equal(x.shape[-1], shifts.size) if x.rank else 0
    require(fits, "the parts must have shape {}, not {}", (*x.shape[:-1], shifts.size), x.shape)
    return bitcast(reduce("sum", cast(bits, shifts.dtype) << shifts, [-1]), dtype)


def _unsigned(dtype: DType) -> DType:
    return as_dtype(f"uint{8 * dtype.itemsize}")
