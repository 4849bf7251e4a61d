"""Random choices and random arrays, all from one seed."""

import random

import numpy as np

from ferrule.ir import Kind, finite_range, kind

STYLES = ("plain", "ties", "special")
_SPECIALS = [np.nan, np.inf, -np.inf, 0.0, -0.0, 1.0, -1.0, 0.5, 2.5, 30.0, -30.0, 1e-6]


def described(feeds):
    """A line for each array, with its first and last elements."""
    for feed in feeds:
        for name, x in feed.items():
            text = np.array2string(x.ravel(), 10**6, threshold=32, edgeitems=4)
            yield f"{name}: {x.dtype}{list(x.shape)} = {text}"


class Table(dict):
    """Functions, each with how often it is drawn."""

    def add(self, weight):
        def enter(function):
            self[function] = weight
            return function

        return enter


class Dice:
    def __init__(self, seed):
        self.reseed(seed)

    def reseed(self, seed):
        self._random, self.generator = random.Random(seed), np.random.default_rng(seed)

    def chance(self, probability):
        return self._random.random() < probability

    def between(self, low, high):
        """A whole number, which may be either end."""
        return self._random.randint(low, high)

    def pick(self, *options):
        return self._random.choice(options)

    def weighted(self, weights):
        return self._random.choices(list(weights), list(weights.values()))[0]

    def shuffled(self, items):
        items = list(items)
        return self._random.sample(items, len(items))

    def some(self, items):
        """At least one of `items`, in their order."""
        return [item for item in items if self.chance(0.4)] or [self.pick(*items)]

    def usually(self, meant, *misses):
        """What a pattern has here, or now and then a near miss."""
        return self.pick(*misses) if self.chance(0.08) else meant

    def array(self, dtype, shape, style="plain"):
        """Ties are halves, and a special array has a few NaNs, infinities or ends of its range."""
        family, generator = kind(dtype), self.generator
        if family is Kind.FLOAT:
            array = np.array(generator.standard_normal(shape))
            array = np.array(np.rint(array * 2) / 2) if style == "ties" else array
            return self._sprinkled(array, _SPECIALS if style == "special" else []).astype(dtype)
        if family is Kind.STRING:
            return np.array(generator.choice(["1", "-2.5", "1e3", "inf"], shape)).astype(object)
        low, high = finite_range(dtype)
        wide = np.uint64 if low == 0 else np.int64
        reach = 3 if style == "ties" else 300
        array = np.array(generator.integers(max(low, -reach), min(high, reach) + 1, shape), wide)
        return self._sprinkled(array, [low, high, 0] if style == "special" else []).astype(dtype)

    def _sprinkled(self, array, values):
        if values and array.size:
            for _ in range(self.pick(0, 1, 1, 2, 3, 6)):
                array.flat[self.between(0, array.size - 1)] = self.pick(*values)
        return array
