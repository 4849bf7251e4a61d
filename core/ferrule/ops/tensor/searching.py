"""Searching: in sorted rows, and among keys."""

from __future__ import annotations

import operator
from collections.abc import Callable

import numpy as np

from ferrule.errors import ModelError
from ferrule.frozen import frozen
from ferrule.ir import FLOAT64, INT64, STRING, Array, Kind, Op, TensorType, Value, kind, register
from ferrule.ops.basic.casting import bitcast, cast
from ferrule.ops.basic.common import apply
from ferrule.ops.basic.elementwise import equal, is_nan, where
from ferrule.ops.basic.literals import constant, from_dims
from ferrule.ops.control.flow import while_loop
from ferrule.ops.tensor.creation import full
from ferrule.ops.tensor.indexing import gather, gather_elements
from ferrule.ops.tensor.shaping import pad


def bisect(rows: Value, values: Value, precedes: Callable[[Value, Value], Value]) -> Value:
    """For each of `values`, how many elements of its sorted row precede it.

    `rows` is one vector for all, or has a row for each of the rows of `values`.
    """
    length = rows.shape[-1]
    padded = pad(rows, [0] * rows.rank, [*[0] * (rows.rank - 1), 1])  # read once a search ends

    def halve(low: Value, high: Value) -> list[Value]:
        middle = (low + high) // 2
        pivots = (gather if rows.rank == 1 else gather_elements)(padded, middle, -1)
        go_right = precedes(pivots, values) & (low < high)
        return [where(go_right, middle + 1, low), where(go_right, high, middle)]

    def step(remaining: Value, low: Value, high: Value) -> list[Value]:
        return [remaining > 1, remaining // 2, *halve(low, high)]

    span = [full(values.shape, end, INT64) for end in (0, length)]
    if not isinstance(length, int):
        remaining = from_dims(length)
        return while_loop(remaining > 0, [remaining, *span], step)[1]
    for _ in range(length.bit_length()):
        span = halve(*span)
    return span[0]


@register
@frozen
class Lookup(Op):
    """For each element of the second operand, its last position in the first, or else -1.

    The first is a vector. Both hold int64, or both strings.
    """

    name = "lookup"

    def infer(self, keys: TensorType, x: TensorType) -> TensorType:
        if keys.rank != 1 or keys.dtype != x.dtype or x.dtype not in (INT64, STRING):
            raise ModelError(f"cannot look up {x} among the keys {keys}")
        return TensorType(INT64, x.shape)

    def reference(self, keys: Array, x: Array) -> Array:
        positions = {key: position for position, key in enumerate(keys.tolist())}
        found = [positions.get(item, -1) for item in x.ravel().tolist()]
        return np.array(found, INT64).reshape(x.shape)

    def decompose(self, keys: Value, x: Value) -> Value | None:
        """A binary search, for constant integers."""
        if (table := keys.constant) is None or keys.dtype == STRING or not table.size:
            return None
        order = np.argsort(table, kind="stable")
        ascending = constant(table[order])
        last = bisect(ascending, x, operator.le) - 1  # -1 wraps to a key that is too large
        return where(equal(gather(ascending, last), x), gather(constant(order, INT64), last), -1)


def lookup(keys: Value, x: Value) -> Value:
    """`Lookup` for any one type. NaN finds NaN, and the zeros of either sign find each other."""
    if keys.dtype != x.dtype:
        raise ModelError(f"cannot look up {x.type} among the keys {keys.type}")
    if x.dtype != STRING:
        array = keys.constant
        keys = _identity(keys) if array is None else constant(_identity_of_array(array))
        x = _identity(x)
    return apply(Lookup(), keys, x)


def _identity(x: Value) -> Value:
    """An int64 that is equal for numbers that are."""
    if kind(x.dtype) is not Kind.FLOAT:
        return cast(x, INT64)
    wide = cast(x, FLOAT64)
    return where(is_nan(wide), -1, where(equal(wide, 0), 0, bitcast(wide, INT64)))


def _identity_of_array(x: Array) -> Array:
    if kind(x.dtype) is not Kind.FLOAT:
        return x.astype(INT64)
    return np.asarray(np.where(np.isnan(x), -1, (x.astype(FLOAT64) + 0).view(INT64)))
