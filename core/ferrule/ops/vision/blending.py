"""Weighted sums of a tensor's slices, which is what resizing and sampling come to."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ferrule.errors import InputError, ModelError
from ferrule.frozen import frozen
from ferrule.ir import (
    INT64,
    Array,
    Dim,
    Halves,
    Kind,
    Op,
    Shape,
    TensorType,
    Value,
    dims,
    kind,
    register,
    require,
)
from ferrule.ops.basic.casting import cast, precise, recast, rounded
from ferrule.ops.basic.common import apply, broadcast_shapes, common_dtype, same_shape
from ferrule.ops.basic.elementwise import maximum, where, widen
from ferrule.ops.basic.movement import broadcast_to, index, reshape
from ferrule.ops.control.flow import for_loop
from ferrule.ops.tensor.creation import full
from ferrule.ops.tensor.indexing import gather, wrap_index

_MAX_UNROLLED = 16


class Taps(NamedTuple):
    """What each point takes along one axis, as two tensors that broadcast to `[taps, *points]`."""

    indices: Value
    weights: Value


@register
@frozen
class Blend(Op):
    """For each point, a weighted sum of the slices of `x` along one or more axes from `axis` on.

    `x` is followed by int64 indices and weights `[taps, *points]` for each of those axes, which the
    points replace. There is a term for each way of choosing one tap on every axis, weighted by the
    product of theirs. A tap whose index is negative is absent. The result has the type of the
    weights. So has `x`, unless it holds integers.
    """

    name = "blend"
    halves = Halves.COMPUTED
    axis: int

    def infer(self, x: TensorType, *taps: TensorType) -> TensorType:
        if not taps or len(taps) % 2 or self.axis + len(taps) // 2 > x.rank:
            raise ModelError(f"{len(taps)} operands are not the taps of axes of {x}")
        summed = () if kind(x.dtype) in Kind.INTEGER else (x,)
        dtype = common_dtype(self, Kind.FLOAT | Kind.COMPLEX, *summed, *taps[1::2])
        points = taps[0].shape[1:]
        for indices, weights in zip(taps[::2], taps[1::2], strict=True):
            if indices.dtype != INT64 or not indices.rank:
                raise ModelError(f"indices must be int64 with an axis of taps, not {indices}")
            fits = dims.all_of(
                same_shape(indices.shape, weights.shape), same_shape(indices.shape[1:], points)
            )
            message = "indices {} and weights {} do not fit points {}"
            require(fits, message, indices.shape, weights.shape, points)
        return TensorType(dtype, self._result_shape(x, taps))

    def _result_shape(self, x: TensorType, taps: Sequence[TensorType]) -> Shape:
        after = x.shape[self.axis + len(taps) // 2 :]
        return (*x.shape[: self.axis], *taps[0].shape[1:], *after)

    def reference(self, x: Array, *taps: Array) -> Array:
        dtype, end = taps[1].dtype, self.axis + len(taps) // 2
        spread = (..., *[None] * (x.ndim - end))
        shape = (*x.shape[: self.axis], *taps[0].shape[1:], *x.shape[end:])
        total = precise(np.zeros(shape, dtype))
        axes = [zip(*pair, strict=True) for pair in zip(taps[::2], taps[1::2], strict=True)]
        for choice in itertools.product(*axes) if total.size else ():
            indices, weights = zip(*choice, strict=True)
            present = np.logical_and.reduce([at >= 0 for at in indices])
            for at, size in zip(indices, x.shape[self.axis :], strict=False):
                if (beyond := np.asarray(at)[at >= size]).size:
                    raise InputError(
                        f"index {beyond[0]} is out of range for an axis of size {size}"
                    )
            if present.any():
                chosen = x[
                    index(*[slice(None)] * self.axis, *(at * present for at in indices), ...)
                ]
                weight = np.prod([precise(np.asarray(each)) for each in weights], 0)
                total += np.where(present[spread], chosen * weight[spread], 0)
        return rounded(total, dtype)

    def decompose(self, x: Value, *taps: Value) -> Value:
        dtype, end = taps[1].dtype, self.axis + len(taps) // 2
        before, sizes, after = x.shape[: self.axis], x.shape[self.axis : end], x.shape[end:]
        points, counts = taps[0].shape[1:], [indices.shape[0] for indices in taps[::2]]
        slices = reshape(widen(recast(x, dtype)), [*before, dims.product(sizes), *after])

        def spread(values: Sequence[Value], combine: Callable[[Value, Value], Value]) -> Value:
            return reshape(functools.reduce(combine, values), [*points, *[1] * len(after)])

        def term(number: Value) -> Value:
            row, weights, present = full([], 0, INT64), [], []
            for axis, size in enumerate(sizes):
                tap = number // dims.product(counts[axis + 1 :]) % counts[axis]
                at = gather(taps[2 * axis], tap)
                row = row * size + wrap_index(maximum(at, 0), size)
                weights.append(widen(gather(taps[2 * axis + 1], tap)))
                present.append(at >= 0)
            weighted = gather(slices, row, self.axis) * spread(weights, operator.mul)
            return where(spread(present, operator.and_), weighted, 0)

        terms, total = dims.product(counts), full([*before, *points, *after], 0, slices.dtype)
        if isinstance(terms, int) and terms <= _MAX_UNROLLED:
            total = sum((term(full([], number, INT64)) for number in range(terms)), total)
        else:
            (total,) = for_loop(terms, [total], lambda number, so_far: [so_far + term(number)])
        return recast(total, dtype)

    def workspace(self, x: TensorType, *taps: TensorType) -> Dim:
        return dims.product([*self._result_shape(x, taps), *(each.shape[0] for each in taps[::2])])


def blend(x: Value, axes: Sequence[Taps], axis: int) -> Value:
    """See `Blend`. The weights are cast to the floating type of `x`, and the points broadcast."""
    points = broadcast_shapes(*(value.shape[1:] for taps in axes for value in taps))
    operands = []
    for indices, weights in axes:
        shape = (*broadcast_shapes(indices.shape[:1], weights.shape[:1]), *points)
        operands += [broadcast_to(indices, shape), broadcast_to(cast(weights, x.dtype), shape)]
    return apply(Blend(axis), x, *operands)
