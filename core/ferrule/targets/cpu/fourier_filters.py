"""Convolutions that are short-time Fourier transforms; see csrc/cpu/kernels/fourier_filters.cpp."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ferrule.ir import Array

_TOLERANCE = 3 * 2.0**-24
"""How far a weight may be from its ideal, over its tap's window. The error bound counts on it."""

_TERMS_WORTH_A_POINT = 200
"""A point of the transform takes at most as long as so many multiply-adds."""

_GLANCE = 4


class Waves(NamedTuple):
    """The cosines of a transform's first bins, and before or after them their sines."""

    length: int
    cosines: int
    sines: int
    sines_first: bool = False

    def of(self, filters: Array, taps: int) -> tuple[Array, Array]:
        """The waves that have these numbers, and which of them are sines."""
        angles = 2 * np.pi / self.length * np.arange(self.length)
        first = self.sines if self.sines_first else self.cosines
        is_second = filters >= first
        is_sine, bins = is_second != self.sines_first, filters - is_second * first
        steps = np.outer(bins, np.arange(taps)) % self.length + is_sine[:, None] * self.length
        return np.concatenate([np.cos(angles), np.sin(angles)])[steps], is_sine


class FourierFilters(NamedTuple):
    """Filters that are those waves times a window, with a further factor for the sines."""

    waves: Waves
    window: Array
    sine_scale: float


def recognized(weights: Array) -> FourierFilters | None:
    """What `[filters, taps]` are, if a fast transform would serve for them."""
    filters, taps = weights.shape
    some = np.r_[1 : 1 + _GLANCE, filters - 1 - _GLANCE : filters - 1]
    for waves in _candidates(filters, taps):
        is_likely = _fitted(weights, waves, some, slack=8) is not None
        if is_likely and (found := _fitted(weights, waves, np.arange(filters))) is not None:
            return found
    return None


def _candidates(filters: int, taps: int) -> Iterator[Waves]:
    """The bins may reach half the length or all of it, and the taps may stop short of it."""
    parts = [(filters, 0, False), (0, filters, False)]
    if filters % 2 == 0:
        parts += [(filters // 2, filters // 2, sines_first) for sines_first in (False, True)]
    for cosines, sines, sines_first in parts:
        bins = max(cosines, sines)
        for length in dict.fromkeys([taps, 2 * (bins - 1), 2 * bins, bins]):
            repays = filters * taps >= _TERMS_WORTH_A_POINT * length > 0
            if max(bins, taps) <= length and repays and _is_smooth(length):
                yield Waves(length, cosines, sines, sines_first)


def _is_smooth(length: int) -> bool:
    return pow(2 * 3 * 5, length.bit_length(), length) == 0


@np.errstate(all="ignore")
def _fitted(
    weights: Array, waves: Waves, filters: Array, slack: float = 1
) -> FourierFilters | None:
    """By least squares. Where all the waves are 0, the window just excuses the weights."""
    given = weights[filters].astype(np.float64)
    shapes, is_sine = waves.of(filters, weights.shape[1])
    leading = ~is_sine if waves.cosines else is_sine
    power = np.square(shapes[leading]).sum(0)
    excuse = 2 / _TOLERANCE * np.abs(given).max(0)
    fitted = (given[leading] * shapes[leading]).sum(0) / power
    window = np.where(power < _TOLERANCE, excuse, fitted).astype(np.float32)
    ideal = window * shapes
    sines = ideal[is_sine]
    scale = float((given[is_sine] * sines).sum() / np.square(sines).sum()) if waves.sines else 1.0
    scales = np.where(is_sine, np.float32(scale), 1)[:, None].astype(np.float64)
    fits = np.abs(given - scales * ideal) <= slack * _TOLERANCE * np.abs(scales * window)
    is_sound = fits.all() and np.isfinite(window).all() and 0 < abs(np.float32(scale)) < np.inf
    return FourierFilters(waves, window, float(np.float32(scale))) if is_sound else None
