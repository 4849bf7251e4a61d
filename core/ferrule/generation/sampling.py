"""Choosing a token from its scores."""

from __future__ import annotations

import math

import numpy as np

from ferrule.errors import InputError, ModelError
from ferrule.ir import FLOAT64, Array

_REAL, _WHOLE = (int, float, np.integer, np.floating), (int, np.integer)

_BLOCK = 256
"""Running sums are slow in NumPy, so a draw first chooses a block by its plain sum."""

_COLUMNS = 1024
"""So is selection, so the maxima of this many columns first rule out most scores."""


class Sampler:
    """Draws tokens. `Decoder.generate` describes the options.

    Each draw takes exactly one random number, so a seed's tokens depend on the scores alone.
    """

    def __init__(
        self, temperature: float, top_k: int | None, top_p: float, seed: int | None
    ) -> None:
        if not (isinstance(temperature, _REAL) and 0 <= temperature < math.inf):
            raise InputError(f"`temperature` must be a number from 0 up, not {temperature!r}")
        if not (isinstance(top_p, _REAL) and 0 < top_p <= 1):
            raise InputError(f"`top_p` must be above 0 and at most 1, not {top_p!r}")
        require_count("top_k", top_k, least=1)
        require_count("seed", seed)
        self._temperature, self._top_k, self._top_p = float(temperature), top_k, float(top_p)
        self._random = np.random.default_rng(seed) if temperature else None

    def __call__(self, scores: Array) -> int:
        """A token, given the float32 score of each."""
        best = int(scores.argmax())  # which is a NaN, if there is one
        if not math.isfinite(highest := scores[best]):
            raise ModelError(f"no token can be chosen, since the highest score is {highest}")
        if self._random is None:
            return best
        if self._top_k is None or self._top_k >= len(scores):
            return self._draw(scores - highest, self._random.random())
        tokens = _highest(scores, self._top_k)
        return int(tokens[self._draw(scores[tokens] - highest, self._random.random())])

    def _draw(self, scores: Array, fraction: float) -> int:
        """An index into scores whose highest is 0."""
        with np.errstate(over="ignore", under="ignore"):
            weights = np.exp(scores / np.float32(max(min(self._temperature, 1e30), 1e-30)))
        if self._top_p == 1:
            return _at_fraction(weights, fraction)
        kept = _nucleus(weights, self._top_p)
        return int(kept[_at_fraction(weights[kept], fraction)])


def require_count(name: str, value: object, least: int = 0) -> None:
    """Raise `InputError` unless an option is `None` or a whole number from `least` up."""
    is_count = isinstance(value, _WHOLE) and not isinstance(value, bool) and value >= least
    if value is not None and not is_count:
        raise InputError(f"`{name}` must be a whole number from {least} up, not {value!r}")


def _highest(scores: Array, count: int) -> Array:
    """The indices of the `count` highest scores, and of any that tie."""
    sample, whole = scores, len(scores) - len(scores) % _COLUMNS
    if count <= _COLUMNS <= whole:
        sample = scores[:whole].reshape(-1, _COLUMNS).max(axis=0)
    candidates = np.flatnonzero(scores >= np.partition(sample, -count)[-count])
    few = scores[candidates]
    return candidates.compress(few >= np.partition(few, -count)[-count])


def _nucleus(weights: Array, share: float) -> Array:
    """The indices of the fewest weights that have `share` of the sum, and of any that tie."""
    total = float(weights.sum())
    # All that lie under this floor together have less than is to be dropped, so they need no sort.
    floor = min(total * (1 - share) / len(weights), 1)
    candidates = np.flatnonzero(weights >= floor)
    ranked = np.sort(weights[candidates])[::-1]
    last = int(ranked.cumsum(dtype=FLOAT64)[:-1].searchsorted(total * share))
    return candidates.compress(weights[candidates] >= ranked[last])


def _at_fraction(weights: Array, fraction: float) -> int:
    """The index at which the running sum passes a fraction of the whole. Its weight is not 0."""
    if len(weights) <= _BLOCK:
        return _passing(weights, fraction)[0]
    sums = np.add.reduceat(weights, np.arange(0, len(weights), _BLOCK))
    block, rest = _passing(sums, fraction)
    return block * _BLOCK + _passing(weights[block * _BLOCK :][:_BLOCK], rest)[0]


def _passing(weights: Array, fraction: float) -> tuple[int, float]:
    """As `_at_fraction`, and how far into that weight the fraction lies."""
    ends = weights.cumsum(dtype=FLOAT64)
    point = min(fraction * ends[-1], math.nextafter(ends[-1], 0))
    index = int(ends.searchsorted(point, side="right"))
    start = ends[index - 1] if index else 0.0
    return index, float((point - start) / (ends[index] - start))
