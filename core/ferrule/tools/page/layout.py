"""Placing a directed acyclic graph in rows, from top to bottom, after Sugiyama.

An edge that passes rows gets a thin slot in each, so that it runs between the boxes. Edges from one
box share their slots. A very long edge gets none, and so the work stays linear in the graph's size.
"""

from __future__ import annotations

import itertools
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

Point: TypeAlias = tuple[int, int]
Edge: TypeAlias = tuple[int, int]

LONGEST_ROUTE = 40
"""The most rows that an edge is drawn through."""

_ROW_GAP, _COLUMN_GAP, _LANE_GAP, _MARGIN = 30, 22, 14, 40
_SWEEPS = 4
_LANE_STIFFNESS = 4
_GRAVITY = 0.7


class Layout(NamedTuple):
    """The top left corner of each box, the points of each edge, and the size of it all.

    An edge that is too long to draw has no points.
    """

    corners: list[Point]
    routes: list[list[Point]]
    size: Point


@dataclass(eq=False)
class _Slot:
    """A box, or the place where edges pass a row. `x` is its middle."""

    row: int
    width: int = 0
    height: int = 0
    x: float = 0.0
    above: list[_Slot] = field(default_factory=list)
    below: list[_Slot] = field(default_factory=list)


def lay_out(sizes: Sequence[Point], edges: Sequence[Edge]) -> Layout:
    """Place boxes of these widths and heights. Each edge leads to a later box than it leaves."""
    boxes = [_Slot(row, *size) for row, size in zip(_rows(len(sizes), edges), sizes, strict=True)]
    rows: list[list[_Slot]] = [[] for _ in range(max((b.row + 1 for b in boxes), default=0))]
    for box in boxes:
        rows[box.row].append(box)
    lanes = {box: [box] for box in boxes}
    paths = [_path(lanes[boxes[start]], boxes[end], rows) for start, end in edges]
    _order(rows)
    _place(rows)

    slots = list(itertools.chain(*rows))
    left = min((slot.x - slot.width / 2 for slot in slots), default=0) - _MARGIN
    for slot in slots:
        slot.x -= left
    heights = [max((slot.height for slot in row), default=0) for row in rows]
    tops = list(itertools.accumulate((height + _ROW_GAP for height in heights), initial=_MARGIN))
    right = max((slot.x + slot.width / 2 for slot in slots), default=0)
    return Layout(
        [(round(box.x - box.width / 2), tops[box.row]) for box in boxes],
        [_points(path, tops) for path in paths],
        (round(right) + _MARGIN, tops[-1] + _MARGIN),
    )


def _rows(count: int, edges: Sequence[Edge]) -> list[int]:
    """Each box just under its operands, and then moved down to its readers if that saves length."""
    before: list[list[int]] = [[] for _ in range(count)]
    after: list[list[int]] = [[] for _ in range(count)]
    for start, end in edges:
        before[end].append(start)
        after[start].append(end)
    rows = [0] * count
    for box in range(count):
        rows[box] = max((rows[other] + 1 for other in before[box]), default=0)
    for box in reversed(range(count)):
        if after[box] and len(after[box]) >= len(before[box]):
            rows[box] = min(rows[other] for other in after[box]) - 1
    return rows


def _path(lane: list[_Slot], end: _Slot, rows: list[list[_Slot]]) -> list[_Slot]:
    """The slots from a box to `end`. `lane` has the box and those that its edges have so far."""
    length = end.row - lane[0].row
    if length > LONGEST_ROUTE:
        return []
    while len(lane) < length:
        slot = _Slot(lane[-1].row + 1)
        rows[slot.row].append(slot)
        _link(lane[-1], slot)
        lane.append(slot)
    _link(lane[length - 1], end)
    return [*lane[:length], end]


def _link(upper: _Slot, lower: _Slot) -> None:
    upper.below.append(lower)
    lower.above.append(upper)


def _order(rows: list[list[_Slot]]) -> None:
    """Lessen crossings, by sorting each row on the mean place of its neighbours in the last."""
    for sweep in range(2 * _SWEEPS + 1):
        for row in reversed(rows) if sweep % 2 else rows:
            for slot in row:
                if neighbours := slot.below if sweep % 2 else slot.above:
                    slot.x = statistics.fmean([other.x for other in neighbours])
            row.sort(key=lambda slot: slot.x)
            for index, slot in enumerate(row):
                slot.x = index - (len(row) - 1) / 2


def _place(rows: list[list[_Slot]]) -> None:
    """Move slots towards their neighbours in the rows above and below, keeping their order."""
    for row in rows:
        _spread(row, [0.0] * len(row))
    for sweep in range(2 * _SWEEPS + 1):
        for row in reversed(rows) if sweep % 2 else rows:
            _spread(row, [_wanted(slot, upwards=bool(sweep % 2)) for slot in row])


def _wanted(slot: _Slot, *, upwards: bool) -> float:
    """A chain stays straight. Where edges meet, the graph is drawn back towards the middle."""
    neighbours = (slot.below if upwards else slot.above) or [slot]
    is_chain = (
        len(neighbours) == 1 and len(neighbours[0].above if upwards else neighbours[0].below) <= 1
    )
    return statistics.median(other.x for other in neighbours) * (1 if is_chain else _GRAVITY)


class _Run(NamedTuple):
    """Neighbours that touch, with the weighted mean of the shifts that they want."""

    shift: float
    weight: float
    length: int


def _spread(row: Sequence[_Slot], wanted: Sequence[float]) -> None:
    """Put slots as near to `wanted` as their widths allow, by pooling adjacent violators."""
    steps = (
        (a.width + b.width) / 2 + (_COLUMN_GAP if a.width and b.width else _LANE_GAP)
        for a, b in itertools.pairwise(row)
    )
    offsets = list(itertools.accumulate(steps, initial=0.0))
    runs: list[_Run] = []
    for slot, x, offset in zip(row, wanted, offsets, strict=False):
        run = _Run(x - offset, 1 if slot.width else _LANE_STIFFNESS, 1)
        while runs and runs[-1].shift > run.shift:
            last = runs.pop()
            weight = last.weight + run.weight
            shift = (last.shift * last.weight + run.shift * run.weight) / weight
            run = _Run(shift, weight, last.length + run.length)
        runs.append(run)
    shifts = (run.shift for run in runs for _ in range(run.length))
    for slot, shift, offset in zip(row, shifts, offsets, strict=False):
        slot.x = shift + offset


def _points(path: Sequence[_Slot], tops: Sequence[int]) -> list[Point]:
    """An edge goes straight down within a row, and sideways only between rows."""
    points = []
    for upper, lower in itertools.pairwise(path):
        points += [(round(upper.x), tops[lower.row] - _ROW_GAP), (round(lower.x), tops[lower.row])]
    return [(points[0][0], tops[path[0].row] + path[0].height), *points] if path else []
