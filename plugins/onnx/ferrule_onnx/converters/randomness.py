"""Operators that draw random numbers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

import numpy as np

from ferrule import ModelError, ops
from ferrule.frontend import ConverterMap
from ferrule.ir import BOOL, FLOAT64, INT64, Dim, DType, Value, dims, require, widened
from ferrule_onnx.protos import TensorProto
from ferrule_onnx.tensors import element_type

converters = ConverterMap()


def _draw(
    distribution: Literal["uniform", "normal"],
    shape: Sequence[Dim],
    dtype: DType,
    seed: float | None,
) -> Value:
    """Samples in the widened `dtype`. A seed is a float32, so its bits tell it from all others."""
    bits = None if seed is None else int(np.array(seed, np.float32).view(np.uint32))
    return ops.random(distribution, shape, widened(dtype), bits)


def _normal(
    shape: Sequence[Dim], dtype: DType, mean: float, scale: float, seed: float | None
) -> Value:
    return ops.cast(_draw("normal", shape, dtype, seed) * scale + mean, dtype)


def _uniform(
    shape: Sequence[Dim], dtype: DType, low: float, high: float, seed: float | None
) -> Value:
    return ops.cast(_draw("uniform", shape, dtype, seed) * (high - low) + low, dtype)


def _type_like(x: Value, dtype: int | None) -> DType:
    return x.dtype if dtype is None else element_type(dtype)


@converters.add("RandomNormal")
def random_normal(
    *,
    shape: Sequence[int],
    dtype: int = TensorProto.FLOAT,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: float | None = None,
) -> Value:
    return _normal(shape, element_type(dtype), mean, scale, seed)


@converters.add("RandomNormalLike")
def random_normal_like(
    x: Value,
    *,
    dtype: int | None = None,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: float | None = None,
) -> Value:
    return _normal(x.shape, _type_like(x, dtype), mean, scale, seed)


@converters.add("RandomUniform")
def random_uniform(
    *,
    shape: Sequence[int],
    dtype: int = TensorProto.FLOAT,
    low: float = 0.0,
    high: float = 1.0,
    seed: float | None = None,
) -> Value:
    return _uniform(shape, element_type(dtype), low, high, seed)


@converters.add("RandomUniformLike")
def random_uniform_like(
    x: Value,
    *,
    dtype: int | None = None,
    low: float = 0.0,
    high: float = 1.0,
    seed: float | None = None,
) -> Value:
    return _uniform(x.shape, _type_like(x, dtype), low, high, seed)


@converters.add("Bernoulli", since=15)
def bernoulli(x: Value, *, dtype: int | None = None, seed: float | None = None) -> Value:
    return ops.cast(_draw("uniform", x.shape, x.dtype, seed) < ops.widen(x), _type_like(x, dtype))


@converters.add("Multinomial", since=7)
def multinomial(
    x: Value, *, dtype: int = TensorProto.INT32, sample_size: int = 1, seed: float | None = None
) -> Value:
    if x.rank != 2:
        raise ModelError(f"it takes a row of logits for each batch item, not {x.type}")
    require(dims.less(0, x.shape[1]), "logits of shape {} have no class to draw", x.shape)
    # A sample is the number of classes whose running total a uniform draw has reached.
    totals = ops.unsqueeze(ops.cumulative("sum", ops.softmax(ops.cast(x, FLOAT64)), 1), [1])
    draws = _draw("uniform", [x.shape[0], sample_size, 1], FLOAT64, seed)
    reached = totals <= draws * ops.slice_axis(totals, 2, -1, None)
    return ops.cast(ops.reduce("sum", ops.cast(reached, INT64), [2]), element_type(dtype))


@converters.add("Dropout", since=7, ignores=["ratio"])
def dropout_7(data: Value) -> tuple[Value, Value]:
    return data, ops.full(data.shape, 1, data.dtype)


@converters.add("Dropout", since=10, ignores=["ratio"])
def dropout_10(data: Value) -> tuple[Value, Value]:
    return data, ops.full(data.shape, True, BOOL)


@converters.add("Dropout", since=12)
def dropout(
    data: Value,
    ratio: Value | None = None,
    training_mode: Value | None = None,
    *,
    seed: int | None = None,
) -> Sequence[Value]:
    def train() -> tuple[Value, Value]:
        wide = ops.widen(data)
        rate = ops.full([], 0.5 if ratio is None else ratio, wide.dtype)
        mask = ops.random("uniform", data.shape, wide.dtype, seed) >= rate
        return ops.cast(wide * ops.cast(mask, wide.dtype) / (1 - rate), data.dtype), mask

    if training_mode is None:
        return dropout_10(data)
    return ops.if_else(training_mode, train, lambda: dropout_10(data))
