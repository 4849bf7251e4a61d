"""Object detection: pooling regions of interest, and non-maximum suppression."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

from ferrule import ModelError, ops
from ferrule.frontend import ConverterMap, choose
from ferrule.ir import FLOAT32, INT64, Value, dims, finite_range

converters = ConverterMap()


@converters.add("RoiAlign", since=16)
def roi_align(
    x: Value,
    rois: Value,
    batch_indices: Value,
    *,
    coordinate_transformation_mode: str = "half_pixel",
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> Value:
    shifts = {"half_pixel": True, "output_half_pixel": False}
    return ops.roi_align(
        x,
        rois,
        batch_indices,
        (output_height, output_width),
        scale=spatial_scale,
        samples=max(sampling_ratio, 0),
        half_pixel=choose("coordinate_transformation_mode", coordinate_transformation_mode, shifts),
        largest_term=choose("mode", mode.lower(), {"avg": False, "max": True}),
    )


converters.add("RoiAlign", since=10)(
    functools.partial(roi_align, coordinate_transformation_mode="output_half_pixel")
)


@converters.add("MaxRoiPool")
def max_roi_pool(
    x: Value, rois: Value, *, pooled_shape: Sequence[int], spatial_scale: float = 1.0
) -> Value:
    if len(pooled_shape) != 2:
        raise ModelError(f"pooled_shape {list(pooled_shape)} must be 2 numbers")
    images, boxes = ops.split(rois, [1, 4], 1)
    images, bins = ops.cast(ops.squeeze(images, [1]), INT64), (pooled_shape[0], pooled_shape[1])
    return ops.roi_max_pool(x, boxes, images, bins, scale=spatial_scale)


@converters.add("NonMaxSuppression", since=10)
def non_max_suppression(
    boxes: Value,
    scores: Value,
    max_output_boxes_per_class: Value | None = None,
    iou_threshold: Value | None = None,
    score_threshold: Value | None = None,
    *,
    center_point_box: int = 0,
) -> Value:
    if scores.rank != 3:
        raise ModelError(f"scores must be [images, classes, boxes], not {scores.type}")
    if center_point_box:
        center, extent = ops.split(boxes, [2, 2], -1)
        boxes = ops.concat([center - extent / 2, center + extent / 2], -1)
    if iou_threshold is None:
        iou_threshold = ops.constant(0, FLOAT32)
    if score_threshold is None:  # then every box is a candidate, even one that scores -inf
        scores = ops.maximum(scores, finite_range(FLOAT32)[0])
        score_threshold = ops.constant(-math.inf, FLOAT32)
    asked = 0 if max_output_boxes_per_class is None else ops.to_dim(max_output_boxes_per_class)
    limit = dims.clamp(asked, 0, scores.shape[2])
    taken = ops.suppress(boxes, scores, limit, iou_threshold, score_threshold)
    offsets = ops.flat_nonzero(taken >= 0)
    rows, classes = offsets // dims.maximum(limit, 1), dims.maximum(scores.shape[1], 1)
    chosen = ops.gather(ops.flatten(taken), offsets)
    return ops.stack([rows // classes, rows % classes, chosen], 1)
