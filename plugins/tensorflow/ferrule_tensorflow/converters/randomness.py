"""Random numbers. They have TensorFlow's distributions, but not its sequences."""

from __future__ import annotations

import functools
import math
from typing import Literal

from ferrule import ops
from ferrule.frontend import ConverterMap
from ferrule.ir import FLOAT64, DType, Value
from ferrule_tensorflow.operands import require_all, require_rank, size_in, sizes_in

converters = ConverterMap()

_TRUNCATION = 2
"""How many standard deviations a truncated normal reaches."""


def _seed(seed: int, seed2: int) -> int | None:
    return seed * 2**31 + seed2 if seed or seed2 else None


def _draw(
    distribution: Literal["uniform", "normal"], shape: Value, *, seed: int, seed2: int, dtype: DType
) -> Value:
    numbers = ops.random(distribution, sizes_in(shape), dtype, _seed(seed, seed2))
    if distribution == "uniform" and dtype.itemsize < 4:  # rounding may have made a 1
        return ops.where(numbers < 1, numbers, 0)
    return numbers


converters.add("RandomUniform")(functools.partial(_draw, "uniform"))
converters.add("RandomStandardNormal")(functools.partial(_draw, "normal"))


@converters.add("TruncatedNormal")
def truncated_normal(shape: Value, *, seed: int, seed2: int, dtype: DType) -> Value:
    """The inverse of the distribution function of uniform numbers, found by Newton's method."""
    uniform = ops.random("uniform", sizes_in(shape), FLOAT64, _seed(seed, seed2))
    target = (2 * uniform - 1) * math.erf(_TRUNCATION / math.sqrt(2))
    root = target
    for _ in range(6):  # enough for float64 over this range
        root = root - (ops.erf(root) - target) * ops.exp(root * root) * (math.sqrt(math.pi) / 2)
    return ops.cast(root * math.sqrt(2), dtype)


@converters.add("RandomUniformInt")
def random_integers(shape: Value, low: Value, high: Value, *, seed: int, seed2: int) -> Value:
    require_all(low < high, "the range of random integers is empty")
    uniform = ops.random("uniform", sizes_in(shape), FLOAT64, _seed(seed, seed2))
    span = ops.cast(high, FLOAT64) - ops.cast(low, FLOAT64)
    drawn = ops.cast(ops.cast(uniform * span, "uint64"), low.dtype)
    return ops.minimum(low + drawn, high - 1)


@converters.add("RandomShuffle")
def shuffle(x: Value, *, seed: int, seed2: int) -> Value:
    if not x.rank:
        return x
    keys = ops.random("uniform", x.shape[:1], FLOAT64, _seed(seed, seed2))
    return ops.gather(x, ops.top_k(keys, keys.size)[1])


@converters.add("Multinomial")
def multinomial(
    logits: Value, num_samples: Value, *, seed: int, seed2: int, output_dtype: DType
) -> Value:
    require_rank(logits, 2)
    drawn = ops.draw_classes(logits, size_in(num_samples), _seed(seed, seed2))
    return ops.cast(drawn, output_dtype)
