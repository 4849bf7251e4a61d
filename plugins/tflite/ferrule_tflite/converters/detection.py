"""Non-maximum suppression, and the post-processing of an SSD detector."""

from __future__ import annotations

import math
import struct
from collections.abc import Mapping
from typing import Any

import numpy as np
from flatbuffers import flexbuffers

from ferrule import ModelError, ops
from ferrule.frontend import ConverterMap
from ferrule.ir import FLOAT32, Dim, Value, dims, finite_range, require
from ferrule_tflite.files import CUSTOM

converters = ConverterMap()

_DEFAULTS = {"detections_per_class": 100, "use_regular_nms": False}
_COUNTS = ("num_classes", "max_detections", "max_classes_per_detection", *_DEFAULTS)
_FACTORS = ("y_scale", "x_scale", "h_scale", "w_scale", "nms_score_threshold", "nms_iou_threshold")


@converters.add("NON_MAX_SUPPRESSION_V5")
def suppress_softly(
    boxes: Value, scores: Value, limit: Value, overlap: Value, floor: Value, sigma: Value
) -> list[Value]:
    """An overlap that equals the threshold suppresses too. The results are padded to `limit`."""
    width, just_less = ops.to_dim(limit, signed=False), overlap * (1 - 2**-24) - 2**-126
    indices, kept = ops.select_boxes(boxes, scores, width, just_less, floor, sigma)
    return [_padded(indices, width), _padded(kept, width), ops.from_dims(indices.size)]


@converters.add("NON_MAX_SUPPRESSION_V4")
def suppress(
    boxes: Value, scores: Value, limit: Value, overlap: Value, floor: Value
) -> list[Value]:
    return suppress_softly(boxes, scores, limit, overlap, floor, ops.constant(0, FLOAT32))[::2]


def _padded(x: Value, rows: Dim) -> Value:
    return ops.pad(x, [0] * x.rank, [rows - x.shape[0], *[0] * (x.rank - 1)])


def _settings(options: bytes) -> dict[str, Any]:
    """The numbers in a FlexBuffers map. Nothing else in it is decoded."""
    settings: dict[str, Any] = dict(_DEFAULTS)
    for name in (*_COUNTS, *_FACTORS):
        try:
            item = flexbuffers.GetRoot(options).AsMap[name]
            settings[name] = item.AsInt if name in _COUNTS else item.AsFloat
        except KeyError:
            if name not in settings:
                raise ModelError(f"it lacks its option {name!r}") from None
        except (IndexError, TypeError, ValueError, struct.error):
            raise ModelError("its options are damaged") from None
    return settings


def _corners(encodings: Value, anchors: Value, settings: Mapping[str, Any]) -> Value:
    """Both give a box as its centre and its size. An encoding may go on with key points."""
    scales = ops.constant([settings[name] for name in _FACTORS[:4]], FLOAT32)
    shift, growth = ops.split(ops.narrow(encodings, -1, 0, 4) / scales, [2, 2], -1)
    centre, size = ops.split(anchors, [2, 2], -1)
    centre, half = shift * size + centre, 0.5 * ops.exp(growth) * size
    return ops.concat([centre - half, centre + half], -1)


def _survivors(boxes: Value, scores: Value, limit: int, settings: Mapping[str, Any]) -> Value:
    """For each row of `scores`, the boxes that are kept and then -1s. A score may be the least."""
    floor = np.nextafter(np.float32(settings["nms_score_threshold"]), np.float32(-math.inf))
    bounds = (ops.constant(x, FLOAT32) for x in (settings["nms_iou_threshold"], floor))
    batch = ops.unsqueeze(boxes, [0]), ops.unsqueeze(scores, [0])
    return ops.squeeze(ops.suppress(*batch, dims.minimum(limit, boxes.shape[0]), *bounds), [0])


def _best_by_class(boxes: Value, scores: Value, settings: Mapping[str, Any]) -> list[Value]:
    """Each class is suppressed on its own. It gives a column of anchors, classes and scores."""
    by_class = ops.transpose(scores, [1, 0])
    slots = _survivors(boxes, by_class, settings["detections_per_class"], settings)
    found = ops.where(slots >= 0, ops.gather_elements(by_class, slots, 1), finite_range(FLOAT32)[0])
    best, order = ops.top_k(
        ops.flatten(found), dims.minimum(settings["max_detections"], found.size)
    )
    columns = ops.gather(ops.flatten(slots), order), order // slots.shape[1], best
    return [ops.unsqueeze(column, [1]) for column in columns]


def _best_by_anchor(boxes: Value, scores: Value, settings: Mapping[str, Any]) -> list[Value]:
    """A box competes with its highest score, and has a column for each of its best classes."""
    count = min(settings["max_classes_per_detection"], settings["num_classes"])
    highest = ops.unsqueeze(ops.reduce("max", scores, [1]), [0])
    slots = ops.flatten(_survivors(boxes, highest, settings["max_detections"], settings))
    best, classes = ops.top_k(ops.gather(scores, slots), count)
    return [ops.broadcast_to(ops.unsqueeze(slots, [1]), best.shape), classes, best]


@converters.add(CUSTOM + "TFLite_Detection_PostProcess")
def detect(encodings: Value, scores: Value, anchors: Value, *, options: bytes) -> list[Value]:
    """The boxes, classes and scores of one image's detections, then zeros; and their count."""
    settings = _settings(options)
    encodings, scores = ops.squeeze(encodings, [0]), ops.squeeze(scores, [0])
    background = scores.shape[1] - settings["num_classes"]
    require(
        dims.less_equal(background, 1), "scores of shape {} have too many classes", scores.shape
    )
    boxes = _corners(encodings, anchors, settings)
    scores = ops.narrow(scores, 1, background, settings["num_classes"])
    select = _best_by_class if settings["use_regular_nms"] else _best_by_anchor
    slots, classes, best = select(boxes, scores, settings)
    per_box = settings["max_classes_per_detection"]
    columns = 1 if settings["use_regular_nms"] else per_box

    def listed(x: Value) -> Value:
        x = ops.where(ops.unsqueeze(slots >= 0, range(2, x.rank)), ops.cast(x, FLOAT32), 0)
        x = ops.move_axis(_padded(ops.move_axis(x, 1, 0), columns), 0, 1)
        rows = ops.reshape(x, [x.shape[0] * columns, *x.shape[2:]])
        return ops.unsqueeze(_padded(rows, settings["max_detections"] * per_box), [0])

    count = ops.reduce("sum", ops.cast(ops.narrow(slots, 1, 0, 1) >= 0, FLOAT32), [0])
    return [listed(ops.gather(boxes, slots)), listed(classes), listed(best), count]
