"""When the constants of a scaled and shifted sum may be regrouped.

Moving a factor into the weights and the bias, or adding two offsets to each other, rounds each
constant once more. That errs by at most `u * (sum(|x| * |w|) + |result|)`, as the sum itself may.
It is harmless unless the sum would have been exact, which takes weights of few digits. So weights
that use all their digits, as trained ones do, may be regrouped, and any may where nothing rounds.
"""

from __future__ import annotations

import numpy as np

from ferrule.ir import Array
from ferrule.passes.rewriter import guard
from ferrule.passes.rewrites.queries import combine

_GLANCE = 32
"""The weights of a filter that are looked at first. They settle it for nearly every trained one."""

_SPARE_BITS = 8
"""A number that leaves this many bits unused is short. One trained weight in 256 is, by chance."""

_FEW_BITS = 8

LARGE_OFFSET = 2.0**10
"""An offset this many times the numbers that it meets rounds away digits that may matter."""


def are_trained(filters: Array) -> bool:
    """Whether no row of a matrix of weights is one whose sums can be exact, unless it is all 0."""
    doubtful = filters[~_are_fine(filters[:, :_GLANCE])]
    return bool((_are_fine(doubtful) | ~doubtful.any(1)).all())


def _are_fine(filters: Array) -> Array:
    """For each row, whether it has several weights, mostly long ones, on no coarse common grid."""
    digits = _digits(filters)
    long = np.count_nonzero(~_fit(filters, digits - _SPARE_BITS), axis=1)
    _, exponents = np.frexp(np.abs(filters).max(1, keepdims=True, initial=0))
    steps = np.ldexp(filters, digits - 2 - exponents)
    is_off_grid = (steps != np.rint(steps)).any(1)
    return np.asarray(is_off_grid & (long > 1) & (2 * long > np.count_nonzero(filters, axis=1)))


def are_calibrated(scales: Array) -> bool:
    """Whether the scales of integer sums are too long for the scaled sums to be exact.

    There is one for each channel, so by chance a few of them are short, but hardly by much.
    """
    are_all_short = _fit(scales, _digits(scales) - _SPARE_BITS).all()
    return not (are_all_short or _fit(scales[scales != 0], _FEW_BITS).any())


def scales_exactly(factor: Array) -> bool:
    """Whether multiplying or dividing by each of some numbers rounds nothing."""
    return bool(_fit(factor, 1).all())


def adds_exactly(a: Array, b: Array) -> bool:
    """Whether the finite sums `a + b` are not rounded."""
    total = a + b
    return bool(((total - a == b) & (total - b == a)).all())


def merged_offsets(first: Array, second: Array, term: float) -> Array:
    """One offset in the place of two, after a sum of products whose terms are about `term`.

    An offset that dwarfs those terms must not meet one that cancels it or is lost in it.
    `(y + big) - big` is a way to round `y`, and `(y - big) + small` keeps the digits of `small`.
    """
    total = combine("add", first, second)
    a, b = np.abs(first), np.abs(second)
    least = np.minimum(np.minimum(a, b), np.abs(total))
    is_moderate = np.maximum(a, b) / LARGE_OFFSET <= np.maximum(least, term)
    guard((is_moderate | (a == 0) | (b == 0)).all(), "a large offset would absorb something")
    return total


def _digits(numbers: Array) -> int:
    return int(np.finfo(numbers.dtype).nmant) + 1


def _fit(numbers: Array, bits: int) -> Array:
    """Which numbers have at most `bits` significant bits."""
    significands = np.ldexp(np.frexp(numbers)[0], bits)
    return np.asarray(significands == np.rint(significands))
