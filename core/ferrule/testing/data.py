"""Inputs for tests."""

from __future__ import annotations

import numpy as np
from numpy.typing import DTypeLike

from ferrule.ir import BOOL, FLOAT32, Array, Kind, as_dtype, kind


def noise(*shape: int, dtype: DTypeLike = FLOAT32, seed: int = 0) -> Array:
    """Seeded values of both signs. The shape is part of the seed, so that operands differ."""
    dtype = as_dtype(dtype)
    values = np.random.default_rng([seed, *shape]).standard_normal(shape)
    if dtype == BOOL:
        return np.asarray(values > 0)
    if kind(dtype) in Kind.INTEGER:
        return np.asarray(values * 5).astype(np.int64).astype(dtype)
    return np.asarray(values).astype(dtype)
