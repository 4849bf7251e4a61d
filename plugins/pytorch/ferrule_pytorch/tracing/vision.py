"""Stand-ins for the operators of torchvision that are Python loops over what data decides."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from ferrule_pytorch.tracing.patching import rerouted

_FEW_BOXES = {"cpu": 1000}
_FEW_BOXES_ELSEWHERE = 25_000
"""Up to here `batched_nms` moves the classes apart, and beyond it takes them one by one."""


@contextlib.contextmanager
def vision_stand_ins() -> Iterator[None]:
    """In this thread, for as much of torchvision as has been imported."""
    with contextlib.ExitStack() as stack:
        for module, name, stand_in in (
            ("torchvision.ops.boxes", "batched_nms", _batched_nms),
            ("torchvision.models.detection.roi_heads", "paste_masks_in_image", _paste_masks),
        ):
            function = getattr(sys.modules.get(module), name, None)
            if getattr(function, "__globals__", {}).get("__name__") == module:
                stack.enter_context(rerouted(function, stand_in))
        yield


def _batched_nms(
    _: object, boxes: Tensor, scores: Tensor, idxs: Tensor, iou_threshold: float
) -> Any:
    """Both methods are kept, since moving a box rounds it, and may not part negative ones."""
    limit = _FEW_BOXES.get(boxes.device.type, _FEW_BOXES_ELSEWHERE)
    are_few = idxs.new_full((), boxes.shape[0], dtype=torch.int64) <= limit
    farthest = torch.cat([boxes.flatten(), boxes.new_full((1,), -torch.inf)]).max()
    moved = boxes + (idxs.to(boxes) * (farthest + 1))[:, None]
    groups = idxs.masked_fill(are_few, 0)
    return torch.ops.ferrule.nms(torch.where(are_few, moved, boxes), scores, iou_threshold, groups)


def _paste_masks(
    original: Any, masks: Tensor, boxes: Tensor, img_shape: Sequence[int], padding: int = 1
) -> Tensor:
    """Each mask is resized to its box. Here each pixel of the image looks its value up instead."""
    masks, scale = original.__globals__["expand_masks"](masks, padding)
    left, top, right, bottom = original.__globals__["expand_boxes"](boxes, scale).long().unbind(1)
    rows = _pasted_along(masks[:, 0].mT, left, right, img_shape[1]).mT
    return _pasted_along(rows, top, bottom, img_shape[0])[:, None]


def _pasted_along(masks: Tensor, first: Tensor, last: Tensor, length: int) -> Tensor:
    """`[count, length, width]`: each mask's rows, spread linearly from `first` to `last`."""
    count, rows, _ = masks.shape
    places = torch.arange(length, device=masks.device) - first[:, None]
    extent = (last - first + 1)[:, None]
    kind = torch.promote_types(masks.dtype, torch.float32)
    ratio = masks.new_full((), rows, dtype=kind) / extent.clamp(min=1).to(kind)
    at = (ratio * (places.to(kind) + 0.5) - 0.5).clamp(0, rows - 1)
    below, share = at.long(), at.frac()[..., None]
    each = torch.arange(count, device=masks.device)[:, None]
    lower, upper = masks[each, below], masks[each, (below + 1).clamp(max=rows - 1)]
    is_inside = ((places >= 0) & (places < extent))[..., None]
    return torch.where(is_inside, lower * (1 - share) + upper * share, 0).to(masks.dtype)
