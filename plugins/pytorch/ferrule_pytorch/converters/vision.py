"""The operators of torchvision, which need not be installed."""

from __future__ import annotations

import math

from ferrule import UnsupportedError, ops
from ferrule.frontend import Context, ConverterMap
from ferrule.ir import BOOL, FLOAT32, INT64, Value, finite_range

converters = ConverterMap()


@converters.add("torchvision::nms", "ferrule::nms")
def non_max_suppression(
    boxes: Value, scores: Value, threshold: float, groups: Value | None = None
) -> Value:
    """With `groups`, a box suppresses only those that have the same number there."""
    if groups is None:
        return _survivors(boxes, scores, threshold)
    count, names = scores.size, ops.unique(groups)[0]

    def keep_survivors(index: Value, is_kept: Value) -> list[Value]:
        members = ops.flat_nonzero(ops.equal(groups, ops.gather(names, index)))
        survivors = _survivors(ops.gather(boxes, members), ops.gather(scores, members), threshold)
        kept = ops.gather(members, survivors)
        return [ops.scatter_elements(is_kept, kept, ops.full(kept.shape, True, BOOL), 0)]

    [is_kept] = ops.for_loop(names.size, [ops.full([count], False, BOOL)], keep_survivors)
    kept = ops.flat_nonzero(is_kept)
    return ops.gather(kept, ops.top_k(ops.gather(scores, kept), kept.size)[1])


def _survivors(boxes: Value, scores: Value, threshold: float) -> Value:
    count = boxes.shape[0]
    low, high = ops.split(boxes, [2, 2], 1)
    corners = ops.concat([low, ops.maximum(low, high)], 1)  # a box inside out overlaps nothing
    finite = ops.maximum(ops.cast(scores, FLOAT32), finite_range(FLOAT32)[0])
    taken = ops.suppress(
        ops.reshape(corners, [1, count, 4]),
        ops.reshape(finite, [1, 1, count]),
        count,
        ops.constant(threshold, FLOAT32),
        ops.constant(-math.inf, FLOAT32),
    )
    taken = ops.reshape(taken, [count])
    return ops.gather(taken, ops.flat_nonzero(taken >= 0))


@converters.add("torchvision::roi_align")
def roi_align(
    x: Value, rois: Value, scale: float, height: int, width: int, samples: int, aligned: bool
) -> Value:
    boxes, images = _boxes_and_images(rois)
    return ops.roi_align(
        x, boxes, images, (height, width), scale=scale, samples=max(samples, 0), half_pixel=aligned
    )


@converters.add("torchvision::roi_pool")
def roi_pool(
    x: Value, rois: Value, scale: float, height: int, width: int, *, context: Context
) -> list[Value]:
    if context.wants(1):
        raise UnsupportedError("only its first result is supported; the other serves training")
    return [ops.roi_max_pool(x, *_boxes_and_images(rois), (height, width), scale=scale)]


def _boxes_and_images(rois: Value) -> tuple[Value, Value]:
    images, boxes = ops.split(rois, [1, 4], 1)
    return boxes, ops.cast(ops.squeeze(images, [1]), INT64)


@converters.add("torchvision::deform_conv2d")
def deform_conv(
    x: Value,
    weight: Value,
    offsets: Value,
    mask: Value,
    bias: Value,
    row_stride: int,
    column_stride: int,
    row_padding: int,
    column_padding: int,
    row_dilation: int,
    column_dilation: int,
    groups: int,
    offset_groups: int,
    use_mask: bool,
) -> Value:
    padding = row_padding, column_padding
    return ops.deform_conv(
        x,
        weight,
        offsets,
        bias,
        mask if use_mask else None,
        strides=(row_stride, column_stride),
        dilations=(row_dilation, column_dilation),
        padding=(padding, padding),
        groups=groups,
        offset_groups=offset_groups,
    )
