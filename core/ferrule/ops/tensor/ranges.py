"""Evenly spaced numbers."""

from __future__ import annotations

import numpy as np

from ferrule.errors import ModelError
from ferrule.ir import FLOAT32, FLOAT64, INT64, Dim, Kind, Value, dims, kind, require
from ferrule.ops.basic.casting import Cast, cast, recast
from ferrule.ops.basic.elementwise import ceil, equal, maximum, where, widen
from ferrule.ops.basic.literals import to_dim
from ferrule.ops.basic.movement import reshape
from ferrule.ops.tensor.creation import iota

_ZERO_STEP = "a range's step is 0"


def arange(start: Value, stop: Value, step: Value) -> Value:
    """`start + i * step` for each `i` that leaves it short of `stop`. The three share one type.

    Where they come from constants and shapes, the length is an expression: nothing is read.
    """
    if not start.dtype == stop.dtype == step.dtype or kind(start.dtype) not in Kind.REAL:
        raise ModelError(f"{start.type}, {stop.type} and {step.type} do not make a range")
    start, stop, step = (reshape(item, []) for item in (start, stop, step))
    first, last, stride = map(_as_whole_number, (start, stop, step))
    if first is None or last is None or stride is None:
        count = _count_of_floats(*(cast(item, FLOAT64) for item in (start, stop, step)))
    else:
        require(dims.not_equal(stride, 0), _ZERO_STEP)
        if not isinstance(span := last - first, int):  # at run time, sizes saturate
            near = dims.less(dims.maximum(span, -span), 2**62)
            require(near, "the range from {} to {} is too wide to count", first, last)
        count = dims.maximum(dims.ceildiv(span, stride), 0)
    ramp = cast(iota(count), widen(start).dtype)
    if stride != 1:
        ramp = ramp * widen(step)
    return recast(ramp if first == 0 else ramp + widen(start), start.dtype)


def rounded_arange(start: Value, stop: Value, step: Value) -> Value:
    """`arange`, but floats are counted in their own type, whose rounding decides on a last one."""
    start, stop, step = (reshape(item, []) for item in (start, stop, step))
    if kind(start.dtype) is not Kind.FLOAT or (_is_whole(start) and _is_whole(step)):
        return arange(start, stop, step)
    steps = (stop - start) / step
    is_countable = to_dim(abs(steps) < dims.MAX_SIZE, signed=False)
    require(is_countable, f"{_ZERO_STEP}, or its length is not finite")
    count = to_dim(maximum(cast(ceil(steps), INT64), 0), signed=False)
    return start + cast(iota(count), start.dtype) * step


def _is_whole(x: Value) -> bool:
    return x.constant is not None and float(x.constant).is_integer()


def _as_whole_number(x: Value) -> Dim | None:
    """A scalar as a dim: any integer, or a float that is known to be whole."""
    if kind(x.dtype) in Kind.INTEGER:
        return to_dim(x)
    if (constant := x.constant) is not None:
        number = float(constant)
        return int(number) if number.is_integer() and abs(number) <= dims.MAX_SIZE else None
    if x.producer is None or not isinstance(x.producer.op, Cast):
        return None
    (source,) = x.producer.inputs
    if source.contents is None or x.dtype not in (FLOAT32, FLOAT64):
        return None
    size, exact = to_dim(source), 2 ** (np.finfo(x.dtype).nmant + 1)
    fits = dims.less_equal(dims.maximum(size, -size), exact)
    require(fits, f"the size {{}} is too large for the model's {x.dtype} range", size)
    return size


def _count_of_floats(start: Value, stop: Value, step: Value) -> Dim:
    steps = maximum(cast(ceil((stop - start) / step), INT64), 0)
    count = to_dim(where(equal(step, 0), -1, steps))
    require(dims.less_equal(0, count), _ZERO_STEP)
    return dims.maximum(count, 0)
