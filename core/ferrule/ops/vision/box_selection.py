"""Non-maximum suppression of one list of boxes, hard or soft."""

from __future__ import annotations

import math

from ferrule.ir import FLOAT32, INT64, Dim, Value, dims
from ferrule.ops.basic.casting import cast
from ferrule.ops.basic.elementwise import equal, exp, maximum, minimum, not_equal, relu, where
from ferrule.ops.basic.literals import from_dims, to_dim
from ferrule.ops.basic.movement import narrow, reshape
from ferrule.ops.control.flow import if_else, while_loop
from ferrule.ops.tensor.creation import full, iota
from ferrule.ops.tensor.indexing import gather
from ferrule.ops.tensor.reduction import arg_reduce, reduce
from ferrule.ops.tensor.reordering import flatten
from ferrule.ops.tensor.shaping import pad, split, unsqueeze
from ferrule.ops.vision.detection import suppress


def select_boxes(
    boxes: Value, scores: Value, limit: Dim, overlap: Value, floor: Value, sigma: Value
) -> list[Value]:
    """The int64 indices of the `[n, 4]` boxes that `suppress` takes, and their scores.

    If `sigma` is positive, a box that is taken also lowers the scores of those that it overlaps too
    little to suppress, by `exp(-overlap ** 2 / (2 * sigma))`. The results' length is a new symbol.
    """
    limit = dims.minimum(limit, scores.size)
    return if_else(
        sigma > 0,
        lambda: _soft(boxes, scores, limit, overlap, floor, sigma),
        lambda: _hard(boxes, scores, limit, overlap, floor),
    )


def _hard(boxes: Value, scores: Value, limit: Dim, overlap: Value, floor: Value) -> list[Value]:
    batch = unsqueeze(boxes, [0]), unsqueeze(scores, [0, 1])
    slots = flatten(suppress(*batch, limit, overlap, floor))
    taken = narrow(slots, 0, 0, to_dim(reduce("sum", cast(slots >= 0, INT64)), signed=False))
    return [taken, gather(scores, taken)]


def _soft(boxes: Value, scores: Value, limit: Dim, *scalars: Value) -> list[Value]:
    corners = split(cast(boxes, FLOAT32), [2, 2], 1)
    low, high = minimum(*corners), maximum(*corners)
    areas = reduce("prod", high - low, [1])
    most, floor, sigma = (cast(reshape(item, []), FLOAT32) for item in scalars)

    def goes_on(count: Value, waiting: Value) -> Value:
        return (count < limit) & (reduce("max", waiting) > floor)

    def take_best(count: Value, waiting: Value, taken: Value, kept: Value) -> list[Value]:
        best = arg_reduce("max", pad(waiting, [0], [1], fill=-math.inf), 0)
        sides = minimum(high, gather(high, best)) - maximum(low, gather(low, best))
        shared = reduce("prod", relu(sides), [1])
        overlap = where(shared > 0, shared / (areas + gather(areas, best) - shared), 0)
        lowered = waiting * exp(-0.5 / sigma * overlap * overlap)
        live = (waiting > floor) & ~(overlap > most) & not_equal(iota(waiting.size), best)
        here = equal(iota(limit), count)
        results = where(here, best, taken), where(here, gather(waiting, best), kept)
        waiting = where(live, lowered, -math.inf)
        return [goes_on(count + 1, waiting), count + 1, waiting, *results]

    wide = cast(scores, FLOAT32)
    start = [from_dims(0), where(wide > floor, wide, -math.inf)]
    slots = [full([limit], 0, dtype) for dtype in (INT64, FLOAT32)]
    count, _, taken, kept = while_loop(goes_on(*start), start + slots, take_best)
    size = to_dim(count, signed=False)
    return [narrow(x, 0, 0, size) for x in (taken, cast(kept, scores.dtype))]
