"""Rotary position embedding."""

from __future__ import annotations

import numpy as np

from ferrule.errors import ModelError
from ferrule.frozen import frozen
from ferrule.ir import Array, Dim, Halves, Kind, Op, TensorType, Value, dims, register, require
from ferrule.ops.basic.casting import precise, recast, rounded
from ferrule.ops.basic.common import apply, common_dtype, require_broadcasts_to
from ferrule.ops.basic.elementwise import widen
from ferrule.ops.basic.movement import concat, concrete, narrow, reshape
from ferrule.ops.tensor.shaping import stack


@register
@frozen
class Rotary(Op):
    """Turn the first `pairs` pairs `(a, b)` of each row into `(a cos - b sin, b cos + a sin)`.

    A pair's elements are neighbours if they are `interleaved`, and otherwise `pairs` apart. The
    rest of a row stays as it is. The tables `cos` and `sin` broadcast along the leading axes, and
    have a column for each pair or, if they are `doubled`, for each element of one.
    """

    name = "rotary"
    halves = Halves.COMPUTED
    pairs: Dim
    interleaved: bool = False
    doubled: bool = False

    def infer(self, x: TensorType, cos: TensorType, sin: TensorType) -> TensorType:
        common_dtype(self, Kind.FLOAT, x, cos, sin)
        if not (x.rank and cos.rank and sin.rank):
            raise ModelError("a scalar has no elements to rotate")
        width = 2 * self.pairs
        require(
            dims.less_equal(width, x.shape[-1]), "cannot rotate {} elements of {}", width, x.shape
        )
        for table in (cos, sin):
            fits = dims.equal(table.shape[-1], width if self.doubled else self.pairs)
            require(fits, "a table of shape {} cannot rotate {} elements", table.shape, width)
            require_broadcasts_to(table.shape[:-1], x.shape[:-1])
        return x

    def reference(self, x: Array, cos: Array, sin: Array) -> Array:
        (pairs,), (starts, step) = concrete([self.pairs]), self.places()
        a, b = (start + step * np.arange(pairs) for start in concrete(starts))
        first, second = (a, b) if self.doubled else (np.arange(pairs),) * 2
        wide, result = precise(x), precise(x)
        result[..., a] = wide[..., a] * cos[..., first] - wide[..., b] * sin[..., first]
        result[..., b] = wide[..., b] * cos[..., second] + wide[..., a] * sin[..., second]
        return rounded(result, x.dtype)

    def decompose(self, x: Value, cos: Value, sin: Value) -> Value:
        (starts, step), width = self.places(), 2 * self.pairs

        def members(rows: Value) -> list[Value]:
            return [narrow(rows, -1, start, self.pairs, step) for start in starts]

        a, b = members(wide := widen(x))
        cosines, sines = (members(widen(t)) if self.doubled else [widen(t)] * 2 for t in (cos, sin))
        parts = [a * cosines[0] - b * sines[0], b * cosines[1] + a * sines[1]]
        if self.interleaved:
            parts = [reshape(stack(parts, x.rank), [*x.shape[:-1], width])]
        if width != x.shape[-1]:
            parts.append(narrow(wide, -1, width, x.shape[-1] - width))
        return recast(concat(parts, -1), x.dtype)

    def places(self) -> tuple[tuple[Dim, Dim], int]:
        """Where the elements of the first pair are in a row, and how far on the next pair's are."""
        return ((0, 1), 2) if self.interleaved else ((0, self.pairs), 1)


def rotary(x: Value, cos: Value, sin: Value, *, interleaved: bool = False) -> Value:
    """See `Rotary`. The tables have a column for each pair that is to be turned."""
    return apply(Rotary(cos.shape[-1] if cos.rank else 0, interleaved), x, cos, sin)
