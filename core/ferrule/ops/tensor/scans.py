"""Running totals that go backwards, or leave out each element's own term."""

from __future__ import annotations

from collections.abc import Callable

from ferrule.ir import Dim, Value
from ferrule.ops.tensor.axes import along_axis
from ferrule.ops.tensor.shaping import flip, pad


def directed_scan(
    accumulate: Callable[[Value, int], Value],
    x: Value,
    axis: Dim,
    *,
    reverse: bool = False,
    first: float | None = None,
) -> Value:
    """`accumulate(x, axis)`, from either end. With `first` it starts there, one element behind."""

    def along(items: Value, known: int) -> Value:
        flipped = [known] if reverse else []
        items = flip(items, flipped)
        if first is not None:
            front = [int(i == known) for i in range(items.rank)]
            items = pad(items, front, [-width for width in front], fill=first)
        return flip(accumulate(items, known), flipped)

    return along_axis(x, axis, along)
