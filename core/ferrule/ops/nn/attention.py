"""Scaled dot-product attention."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from ferrule.ir import Array, Dim, Halves, Kind, Op, TensorType, Value, dims, register, require
from ferrule.ops.basic.casting import precise, recast, rounded
from ferrule.ops.basic.common import apply, broadcast_shapes, common_dtype, require_broadcasts_to
from ferrule.ops.basic.elementwise import equal, is_nan, where, widen
from ferrule.ops.basic.movement import move_axis
from ferrule.ops.linalg.products import matmul
from ferrule.ops.nn.normalization import Softmax, softmax
from ferrule.ops.tensor.reduction import reduce

ZeroRows = Literal["none", "masked", "nan"]


@register
@dataclass(frozen=True)
class Attention(Op):
    """`softmax(scale * query @ key.T + bias) @ value`, where the bias is an optional operand.

    `query` is `[..., S, D]`, `key` `[..., T, D]` and `value` `[..., T, E]`. The leading axes
    broadcast, which is how heads share a key, and the bias broadcasts to `[..., S, T]`. The softmax
    makes NaN of a row whose scores are all `-inf`. `zero_rows` says whose weights are 0 instead:
    those of no row, of such `masked` rows, or of every row that the softmax makes `nan`.
    """

    name = "attention"
    halves = Halves.COMPUTED
    scale: float
    zero_rows: ZeroRows = "none"

    def infer(
        self, query: TensorType, key: TensorType, value: TensorType, *bias: TensorType
    ) -> TensorType:
        dtype = common_dtype(self, Kind.FLOAT, query, key, value, *bias)
        fits: Dim = 0
        if min(query.rank, key.rank, value.rank) >= 2 and len(bias) <= 1:
            fits = dims.all_of(
                dims.equal(query.shape[-1], key.shape[-1]),
                dims.equal(key.shape[-2], value.shape[-2]),
            )
        require(
            fits,
            "query {}, key {} and value {} do not fit together",
            query.shape,
            key.shape,
            value.shape,
        )
        batch = broadcast_shapes(*(operand.shape[:-2] for operand in (query, key, value, *bias)))
        for operand in bias:
            require_broadcasts_to(operand.shape, (*batch, query.shape[-2], key.shape[-2]))
        return TensorType(dtype, (*batch, query.shape[-2], value.shape[-1]))

    def reference(self, query: Array, key: Array, value: Array, *bias: Array) -> Array:
        scores = self.scale * (precise(query) @ precise(key).swapaxes(-1, -2)) + sum(
            map(precise, bias)
        )
        weights = Softmax(scores.ndim - 1).reference(scores)
        if self.zero_rows == "nan":
            weights = np.where(np.isnan(weights), 0, weights)
        elif self.zero_rows == "masked":
            weights = np.where(np.isneginf(scores).all(-1, keepdims=True), 0, weights)
        return rounded(weights @ precise(value), query.dtype)

    def decompose(self, query: Value, key: Value, value: Value, *bias: Value) -> Value:
        scores = matmul(widen(query), move_axis(widen(key), -1, -2)) * self.scale
        scores = sum(map(widen, bias), scores)
        weights = softmax(scores)
        if self.zero_rows == "nan":
            weights = where(is_nan(weights), 0, weights)
        elif self.zero_rows == "masked":
            weights = where(
                equal(reduce("max", scores, [-1], keepdims=True), -math.inf), 0, weights
            )
        return recast(matmul(weights, widen(value)), query.dtype)

    def cost(self, query: TensorType, key: TensorType, value: TensorType, *bias: TensorType) -> Dim:
        rows = dims.product(self.infer(query, key, value, *bias).shape[:-1])
        return rows * key.shape[-2] * (key.shape[-1] + value.shape[-1])


def attention(
    query: Value,
    key: Value,
    value: Value,
    bias: Value | None = None,
    *,
    scale: float,
    zero_rows: ZeroRows = "none",
) -> Value:
    """See `Attention`. A mask is a `bias` of 0 and `-inf`."""
    return apply(
        Attention(float(scale), zero_rows),
        query,
        key,
        value,
        *([] if bias is None else [bias]),
    )
