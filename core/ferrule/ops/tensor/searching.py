"""Binary search in sorted rows."""

from __future__ import annotations

from collections.abc import Callable

from ferrule.ir import INT64, Value
from ferrule.ops.basic.elementwise import where
from ferrule.ops.basic.literals import from_dims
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
