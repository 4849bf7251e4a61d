"""Bounds for the ops that move, add, multiply or order many elements."""

import math

import numpy as np

from ferrule.ir import FLOAT32, widened
from ferrule.ir.dtypes import epsilon_of
from ferrule.ops.nn.convolution import Conv
from ferrule.ops.tensor.reduction import TopK
from fuzz.bounds.ball import Ball, distance, is_float, may_overflow, opened, rounding
from fuzz.bounds.elementwise import may_wrap

_WINOGRAD_ROUNDINGS = 12
_WINOGRAD_CHANNELS = 8


def combination(how, function, result, operands, terms):
    """For a `function` that combines up to `terms` elements by sum, product, minimum or maximum."""
    if how in ("min", "max", "minimum", "maximum"):
        return monotonic(function, operands)
    is_sum = how in ("sum", "add")
    if not is_float(result.dtype):
        if all(x.is_exact for x in operands):
            return 0
        return opened(0, np.isnan(function(*(opened(0, x.radius != 0) for x in operands))))
    if not is_sum:
        return _product(function, result, operands, terms)
    total = function(*(x.magnitude + x.radius for x in operands))
    spread = 0 if all(x.is_exact for x in operands) else function(*(x.radius for x in operands))
    error = rounding(result.dtype, total, _sum_roundings(terms))
    return opened(spread + error, may_overflow(result.dtype, total))


def _sum_roundings(terms):
    """In any order, the errors of a sum grow as a random walk's; a short one has its worst case."""
    return 2 + min(terms / 2, 1.5 * math.sqrt(terms))


def _product(function, result, operands, terms):
    dtype, tiny = result.dtype, float(np.finfo(widened(result.dtype)).tiny)
    most = function(*(x.magnitude + x.radius for x in operands))
    spread = most - function(*(x.magnitude for x in operands))
    # In some order, a partial product is as large or as small as these.
    largest = function(*(np.maximum(x.magnitude + x.radius, 1) for x in operands))
    least = function(*(np.clip(np.abs(x.wide) - x.radius, 0, 1) for x in operands))
    is_open = may_overflow(dtype, largest) | (~np.isfinite(result) & (least < tiny))
    return opened(spread + rounding(dtype, most, terms + 1) + tiny * largest, is_open)


def monotonic(function, operands):
    if all(x.is_exact for x in operands):
        return 0
    center = function(*(x.wide for x in operands))
    low, high = (function(*ends) for ends in zip(*(x.ends for x in operands), strict=True))
    is_open = np.isnan(function(*(x.radius for x in operands)))
    return opened(np.maximum(distance(low, center), distance(high, center)), is_open)


def bilinear(op, result, a, b):
    """A matrix product or a convolution."""
    if not is_float(result.dtype) and a.is_exact and b.is_exact:
        return 0
    radii = [_radius_beside(a, b), _radius_beside(b, a)]
    most = [a.magnitude + radii[0], b.magnitude + radii[1]]
    terms = depth(op, a, b)
    share = (
        _sum_roundings(terms) * epsilon_of(widened(result.dtype)) if is_float(result.dtype) else 0
    )
    total = op.reference(*most)
    spread = 0 if a.is_exact else op.reference(radii[0], most[1])
    spread = spread + (0 if b.is_exact else op.reference(a.magnitude, radii[1]))
    if not is_float(result.dtype):
        return opened(spread, (spread != 0) & may_wrap(result.dtype, 0, total))
    if isinstance(op, Conv) and _may_use_winograd(op, b.center):
        spread = spread + _winograd_error(*most)
    error = share * total + rounding(result.dtype, total, 0)
    return opened(spread + error, may_overflow(result.dtype, total))


def blend(op, result, x, *taps):
    """A sum whose terms each have an element and a weight for every axis as factors."""
    indices, weights = taps[::2], taps[1::2]

    def summed(size):
        pairs = zip((at.center for at in indices), map(size, weights), strict=True)
        return op.reference(size(x), *(item for pair in pairs for item in pair))

    total = summed(lambda ball: ball.magnitude + ball.radius)
    is_exact = all(ball.is_exact for ball in (x, *weights))
    spread = 0 if is_exact else total - summed(lambda ball: ball.magnitude)
    roundings = _sum_roundings(math.prod(len(at.center) for at in indices)) + len(weights) / 2
    error = rounding(result.dtype, total, roundings)
    return opened(spread + error, may_overflow(result.dtype, total))


def depth(op, a, b):
    return math.prod(b.center.shape[1:]) if isinstance(op, Conv) else a.center.shape[-1]


def accumulation(op, result, terms):
    """A kernel may start its sums from the bias, and then each of their steps rounds that too."""
    if op.mnemonic not in ("add", "subtract") or not is_float(result.dtype):
        return 0
    return rounding(result.dtype, Ball.exactly(result).magnitude, _sum_roundings(terms))


def _radius_beside(x, other):
    """An infinite factor turns an unsettled sign into an unsettled result."""
    if x.is_exact or not np.isinf(other.wide).any():
        return x.radius
    return opened(x.radius, (x.radius > 0) & x.may_change_sign)


def _may_use_winograd(op, weights):
    slides = any(
        width > 2 and step == 1 for width, step in zip(weights.shape[2:], op.strides, strict=True)
    )
    is_deep = op.groups == 1 and weights.shape[1] >= _WINOGRAD_CHANNELS
    return widened(weights.dtype) == FLOAT32 and slides and is_deep


def _winograd_error(image, weights):
    """It is relative to the largest value nearby, which in a small image is the largest of all."""
    axes = tuple(range(2, image.ndim))
    scale = image.max(axes, initial=0) @ weights.sum(axes).T
    return np.expand_dims(_WINOGRAD_ROUNDINGS * epsilon_of(FLOAT32) * scale, axes)


def softmax(op, result, x):
    """A result is greatest where its own operand is, and all the others are least."""
    wide, dtype, length = x.wide, result.dtype, x.center.shape[op.axis]
    shifted = wide - wide.max(op.axis, keepdims=True, initial=-np.inf)
    radius = x.radius + np.where(np.isfinite(shifted), -shifted, 0) * 2 * epsilon_of(widened(dtype))
    low, high = shifted - radius, shifted + radius
    logs = [
        own - np.logaddexp.reduce(others, op.axis, keepdims=True)
        for own, others in ((low, high), (high, low))
    ]
    ends, center = logs if op.log else np.exp(logs), result.astype(np.float64)
    spread = np.maximum(*(distance(end, center) for end in ends))
    error = rounding(dtype, np.abs(center) + op.log, 6 + _sum_roundings(length))
    radius = np.where(np.isneginf(wide) | np.isnan(center), 0, spread + error)
    return opened(radius, np.isnan(x.radius).any(op.axis, keepdims=True))


def ranks(x, axis, count, *, largest):
    """For the indices of the first `count` in order: an element that is apart has its rank."""
    if x.is_exact:
        return 0
    order = TopK(axis, x.center.shape[axis], largest).reference(x.center)[1]
    low, high = (np.moveaxis(np.take_along_axis(end, order, axis), axis, 0) for end in x.ends)
    low, high = (-high, -low) if largest else (low, high)
    is_apart = np.ones(low.shape, bool)
    is_apart[1:] &= np.maximum.accumulate(high)[:-1] < low[1:]
    is_apart[:-1] &= np.minimum.accumulate(low[::-1])[::-1][1:] > high[:-1]
    is_inexact = x.radius.any(axis, keepdims=True)
    is_open = np.isnan(x.radius).any(axis, keepdims=True)
    return opened(0, is_open | (is_inexact & ~np.moveaxis(is_apart[:count], 0, axis)))
