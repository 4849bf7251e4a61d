"""Random operators. They follow the model's `seed` option, not a generator of PyTorch's."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np
import torch

from ferrule import UnsupportedError, ops
from ferrule.frontend import Context, ConverterMap
from ferrule.ir import FLOAT32, FLOAT64, INT64, Dim, DType, Operand, Value, dims, require, widened
from ferrule_pytorch.interop.tensors import torch_type
from ferrule_pytorch.semantics.promotion import (
    converted,
    is_complex,
    overloads,
    result_type,
    working,
)

converters = ConverterMap()

_UNREAD = ("dtype", "generator")
_Sized = Value | Sequence[Dim]


def _shape(sized: _Sized) -> Sequence[Dim]:
    return sized.shape if isinstance(sized, Value) else sized


def _draw(distribution: Literal["uniform", "normal"], shape: Sequence[Dim], dtype: DType) -> Value:
    """Samples in the type that a result of `dtype` is computed in."""
    if is_complex(dtype):
        raise UnsupportedError("random numbers cannot be complex")
    return ops.random(distribution, shape, widened(dtype))


def _with_generator(*names: str) -> list[str]:
    return [f"aten::{name}{suffix}" for name in names for suffix in ("", ".generator")]


@converters.add(*_with_generator("rand", "rand_like"), ignores=_UNREAD)
def rand(sized: _Sized, *, context: Context) -> Value:
    dtype = result_type(context)
    unit = _draw("uniform", _shape(sized), dtype)
    if dtype != unit.dtype:  # rounding to the nearest value could give 1
        levels = 2 / torch.finfo(torch_type(dtype)).eps
        unit = ops.floor(unit * levels) / levels
    return ops.cast(unit, dtype)


@converters.add(*_with_generator("randn", "randn_like"), ignores=_UNREAD)
def randn(sized: _Sized, *, context: Context) -> Value:
    dtype = result_type(context)
    return ops.cast(_draw("normal", _shape(sized), dtype), dtype)


@converters.add("aten::uniform", ignores=_UNREAD)
def uniform(x: Value, low: Operand, high: Operand, *, context: Context) -> Value:
    start, end = working(low, x.dtype), working(high, x.dtype)
    return ops.cast(start + ops.widen(rand(x, context=context)) * (end - start), x.dtype)


def _normal(shape: Sequence[Dim], mean: Operand, deviation: Operand, dtype: DType) -> Value:
    standard = _draw("normal", shape, dtype)
    return ops.cast(standard * working(deviation, dtype) + working(mean, dtype), dtype)


@converters.add("aten::normal_functional", ignores=_UNREAD)
def normal_like(x: Value, mean: Operand, deviation: Operand) -> Value:
    return _normal(x.shape, mean, deviation, x.dtype)


@converters.add(
    *overloads("normal", "Tensor_Tensor Tensor_float float_Tensor float_float"), ignores=_UNREAD
)
def normal(
    mean: Operand, deviation: Operand, size: Sequence[Dim] = (), *, context: Context
) -> Value:
    shapes = [x.shape for x in (mean, deviation) if isinstance(x, Value)]
    return _normal(
        ops.broadcast_shapes(tuple(size), *shapes), mean, deviation, result_type(context)
    )


def _integers(low: Operand, high: Operand, shape: Sequence[Dim], dtype: DType) -> Value:
    """Each is 64 random bits modulo the range; one float has too few for a wide range."""
    start, end = converted(low, INT64), converted(high, INT64)
    require(ops.to_dim(ops.cast(start < end, INT64)), "there is no integer in the range to draw")
    upper, lower = (
        ops.cast(ops.random("uniform", shape, FLOAT64) * 2.0**32, np.uint64) for _ in range(2)
    )
    offsets = ((upper << 32) | lower) % ops.cast(end - start, np.uint64)
    return ops.cast(start + ops.cast(offsets, INT64), dtype)


@converters.add(*overloads("randint", "low low_generator"), ignores=_UNREAD)
def randint_between(low: Dim, high: Dim, size: Sequence[Dim], *, context: Context) -> Value:
    return _integers(low, high, size, result_type(context))


@converters.add(*_with_generator("randint"), ignores=_UNREAD)
def randint(high: Dim, size: Sequence[Dim], *, context: Context) -> Value:
    return _integers(0, high, size, result_type(context))


@converters.add(*overloads("randint_like", "low_dtype low_generator_dtype"), ignores=_UNREAD)
def randint_like_between(x: Value, low: Dim, high: Dim, *, context: Context) -> Value:
    return _integers(low, high, x.shape, result_type(context))


@converters.add(*_with_generator("randint_like"), ignores=_UNREAD)
@converters.add(*overloads("randint_like", "Tensor Tensor_generator"), ignores=_UNREAD)
def randint_like(x: Value, high: Operand, *, context: Context) -> Value:
    return _integers(0, high, x.shape, result_type(context))


@converters.add(*_with_generator("randperm"), ignores=_UNREAD)
def permutation(size: Dim, *, context: Context) -> Value:
    _, order = ops.top_k(ops.random("uniform", [size], FLOAT64), size, 0)
    return ops.cast(order, result_type(context))


def _happens(shape: Sequence[Dim], probability: Operand) -> Value:
    return ops.random("uniform", shape, FLOAT32) < converted(probability, FLOAT32)


@converters.add("aten::bernoulli", *overloads("bernoulli", "p Tensor"), ignores=_UNREAD)
def bernoulli(x: Value, probability: Operand | None = None) -> Value:
    return ops.cast(_happens(x.shape, x if probability is None else probability), x.dtype)


@converters.add("aten::native_dropout")
def dropout(x: Value, rate: float, train: bool | None = None) -> tuple[Value, Value]:
    if train is False or rate == 0:
        return x, ops.full(x.shape, True, bool)
    kept, wide = _happens(x.shape, 1 - rate), ops.widen(x)
    scale = 0 if rate == 1 else 1 / (1 - rate)
    return ops.cast(wide * ops.cast(kept, wide.dtype) * scale, x.dtype), kept


@converters.add("aten::rrelu_with_noise_functional")
def randomized_relu(
    x: Value, noise: Value, low: float, high: float, training: bool, _generator: object = None
) -> tuple[Value, Value]:
    """A leaky ReLU with random slopes in training, and with their mean otherwise."""
    if not training:
        return ops.leaky_relu(x, (low + high) / 2), noise
    drawn = ops.cast(low + (high - low) * _draw("uniform", x.shape, x.dtype), x.dtype)
    slopes = ops.where(x <= 0, drawn, 1)
    return x * slopes, slopes


@converters.add("aten::multinomial", ignores=_UNREAD)
def multinomial(weights: Value, count: Dim, replacement: bool = False) -> Value:
    rates = ops.cast(weights, FLOAT64)
    _require_distributions(rates)
    if replacement:
        return _draw_with_replacement(rates, count)
    categories = rates.shape[-1]
    require(dims.less_equal(count, categories), "cannot draw {} of {} once each", count, categories)
    # A race: each category waits an exponential time, at its own rate.
    times = -ops.log(ops.random("uniform", rates.shape, FLOAT64)) / abs(rates)
    return ops.top_k(times, count, -1, largest=False)[1]


def _draw_with_replacement(rates: Value, count: Dim) -> Value:
    """Bisect the running sums for the first one above a uniform share of the total."""
    sums = ops.cumulative("sum", rates, -1)
    shape, last = [*rates.shape[:-1], count], rates.shape[-1] - 1
    shares = ops.random("uniform", shape, FLOAT64) * ops.narrow(sums, -1, last, 1)

    def halve(span: Value, low: Value, high: Value) -> list[Value]:
        middle = (low + high) // 2
        beyond = ops.gather_elements(sums, middle, -1) <= shares
        bounds = [ops.where(beyond, middle + 1, low), ops.where(beyond, high, middle)]
        return [span > 1, span // 2, *bounds]

    span = ops.from_dims(last)
    start = [span, ops.full(shape, 0, INT64), ops.full(shape, last, INT64)]
    return ops.while_loop(span > 0, start, halve)[-1]


def _require_distributions(rates: Value) -> None:
    total = ops.reduce("sum", rates, [-1])
    valid = (ops.reduce("min", rates, [-1]) >= 0) & (total > 0) & (total < math.inf)
    require(
        ops.to_dim(ops.cast(ops.reduce("min", valid), INT64)),
        "the weights to draw by must be finite, not negative, and not all zero",
    )
