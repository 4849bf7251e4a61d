"""Sums of numbers that are given as their logarithms, without overflow or underflow."""

from __future__ import annotations

import math
from collections.abc import Iterable

from ferrule.ir import Value
from ferrule.ops.basic.casting import recast
from ferrule.ops.basic.common import normalize_axis
from ferrule.ops.basic.elementwise import equal, exp, log, log1p, maximum, where, widen
from ferrule.ops.basic.literals import from_dims
from ferrule.ops.basic.movement import reshape
from ferrule.ops.control.flow import while_loop
from ferrule.ops.tensor.creation import iota, positions
from ferrule.ops.tensor.indexing import gather
from ferrule.ops.tensor.reduction import reduce


def log_sum_exp(x: Value, axes: Iterable[int] | None = None, *, keepdims: bool = False) -> Value:
    """`log(sum(exp(x)))` along `axes`; by default, all of them."""
    wide, chosen = widen(x), None if axes is None else list(axes)
    peak = reduce("max", wide, chosen, keepdims=True)
    shift = where(abs(peak) < math.inf, peak, 0)
    total = reduce("sum", exp(wide - shift), chosen, keepdims=keepdims)
    return recast(log(total) + reshape(shift, total.shape), x.dtype)


def cumulative_log_sum_exp(x: Value, axis: int) -> Value:
    """`log_sum_exp` of each element and all before it along `axis`.

    No one shift suits every prefix, so this is a scan: each round doubles the span of elements
    that every partial result covers.
    """
    axis = normalize_axis(axis, x.rank)
    length = x.shape[axis]

    def double(span: Value, partial: Value) -> list[Value]:
        earlier = gather(partial, maximum(iota(length) - span, 0), axis)
        merged = where(positions(x.shape, axis) < span, partial, _log_add_exp(partial, earlier))
        return [2 * span < length, 2 * span, merged]

    one = from_dims(1)
    return recast(while_loop(one < length, [one, widen(x)], double)[1], x.dtype)


def _log_add_exp(a: Value, b: Value) -> Value:
    gap = where(equal(a, b), 0, abs(a - b))  # equal infinities would give NaN
    return maximum(a, b) + log1p(exp(-gap))
