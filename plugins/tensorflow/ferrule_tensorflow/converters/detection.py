"""Non-maximum suppression."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ferrule import ops
from ferrule.frontend import ConverterMap
from ferrule.ir import FLOAT32, INT32, Value, dims, finite_range, require
from ferrule_tensorflow.operands import require_rank, require_shape, size_in

converters = ConverterMap()


@converters.add("NonMaxSuppressionV5")
def suppress_softly(
    boxes: Value,
    scores: Value,
    max_output_size: Value,
    overlap: Value,
    floor: Value,
    sigma: Value,
    *,
    pad_to_max_output_size: bool,
) -> list[Value]:
    require_rank(scores, 1)
    require_shape(boxes, (scores.size, 4), "boxes")
    most = size_in(max_output_size)
    overlap = ops.where(sigma > 0, math.inf, overlap)
    taken, kept = ops.select_boxes(boxes, scores, most, overlap, floor, sigma)
    count = ops.cast(ops.from_dims(taken.size), INT32)
    if pad_to_max_output_size:
        taken, kept = (ops.pad(x, [0], [most - x.size]) for x in (taken, kept))
    return [ops.cast(taken, INT32), kept, count]


@converters.add("NonMaxSuppressionV2", "NonMaxSuppressionV3", "NonMaxSuppressionV4")
def suppress(
    boxes: Value,
    scores: Value,
    max_output_size: Value,
    overlap: Value,
    floor: Value | None = None,
    *,
    pad_to_max_output_size: bool = False,
) -> Sequence[Value]:
    floor = ops.constant(finite_range(FLOAT32)[0], FLOAT32) if floor is None else floor
    operands = boxes, scores, max_output_size, overlap, floor, ops.constant(0, FLOAT32)
    taken, _, count = suppress_softly(*operands, pad_to_max_output_size=pad_to_max_output_size)
    return taken, count


@converters.add("NonMaxSuppression")
def suppress_by_attribute(
    boxes: Value, scores: Value, max_output_size: Value, *, iou_threshold: float
) -> Value:
    return suppress(boxes, scores, max_output_size, ops.constant(iou_threshold, FLOAT32))[0]


@converters.add("CombinedNonMaxSuppression")
def suppress_by_class(
    boxes: Value,
    scores: Value,
    max_per_class: Value,
    max_total: Value,
    overlap: Value,
    floor: Value,
    *,
    pad_per_class: bool,
    clip_boxes: bool,
) -> list[Value]:
    """The best boxes of each image over all classes, their scores and classes, and their count.

    `boxes` is `[batch, anchors, classes or 1, 4]` and `scores` is `[batch, anchors, classes]`.
    """
    require_rank(scores, 3)
    batch, anchors, classes = scores.shape
    per_class, total = size_in(max_per_class), size_in(max_total)
    require(dims.less(0, anchors), "there are no boxes to choose from in {}", boxes.shape)
    width = dims.minimum(total, per_class * classes) if pad_per_class else total
    limit = dims.minimum(per_class, anchors)
    boxes = ops.move_axis(ops.broadcast_to(boxes, [batch, anchors, classes, 4]), 2, 1)
    boxes = ops.reshape(boxes, [batch * classes, anchors, 4])
    scores = ops.reshape(ops.move_axis(scores, 2, 1), [batch * classes, 1, anchors])
    slots = ops.suppress(boxes, scores, limit, overlap, floor)
    offsets = ops.relu(slots) + ops.positions(slots.shape, 0) * anchors
    found = ops.where(slots >= 0, ops.gather(ops.flatten(scores), offsets), -math.inf)
    candidates = [batch, classes * limit]
    best, order = ops.top_k(ops.reshape(found, candidates), dims.minimum(width, classes * limit))
    chosen = ops.gather_elements(ops.reshape(offsets, candidates), order, 1)
    corners = ops.gather(ops.reshape(boxes, [scores.size, 4]), chosen)
    labels = ops.cast(order // dims.maximum(limit, 1), FLOAT32)
    valid = best > -math.inf

    def padded(x: Value) -> Value:
        x = ops.where(ops.unsqueeze(valid, range(2, x.rank)), x, 0)
        return ops.pad(x, [0] * x.rank, [0, width - x.shape[1], 0][: x.rank])

    corners = ops.clip(corners, 0, 1) if clip_boxes else corners
    return [
        padded(corners),
        padded(best),
        padded(labels),
        ops.reduce("sum", ops.cast(valid, INT32), [-1]),
    ]
