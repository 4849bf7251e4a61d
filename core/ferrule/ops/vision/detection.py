"""Non-maximum suppression."""

from __future__ import annotations

import numpy as np

from ferrule.frozen import frozen
from ferrule.ir import FLOAT32, INT64, Array, Dim, Kind, Op, TensorType, Value, register, require
from ferrule.ops.basic.casting import cast
from ferrule.ops.basic.common import apply, common_dtype, require_sizes, same_shape
from ferrule.ops.basic.movement import concrete, reshape


@register
@frozen
class Suppress(Op):
    """Greedy non-maximum suppression, for each image and class on its own.

    The operands are float32: boxes `[N, boxes, 4]` as two opposite corners, scores
    `[N, classes, boxes]`, and two scalars. Boxes that score above the second scalar are taken from
    the best down, ties in order, except those whose intersection over union with a taken box
    exceeds the first. The result is the int64 `[N, classes, limit]` indices taken, then -1s.
    """

    name = "suppress"
    limit: Dim

    def infer(
        self, boxes: TensorType, scores: TensorType, overlap: TensorType, floor: TensorType
    ) -> TensorType:
        common_dtype(self, Kind.FLOAT, TensorType(FLOAT32, ()), boxes, scores, overlap, floor)
        ranks_fit = (scores.rank, overlap.rank, floor.rank) == (3, 0, 0)
        fits = same_shape(boxes.shape, (scores.shape[0], scores.shape[2], 4)) if ranks_fit else 0
        require(fits, "boxes of shape {} do not fit scores of shape {}", boxes.shape, scores.shape)
        require_sizes((self.limit,))
        return TensorType(INT64, (*scores.shape[:2], self.limit))

    def reference(self, boxes: Array, scores: Array, overlap: Array, floor: Array) -> Array:
        (limit,) = concrete([self.limit])
        result = np.full((*scores.shape[:2], limit), -1, INT64)
        for image, label in np.ndindex(*scores.shape[:2]):
            taken: list[int] = []
            for index in np.argsort(-scores[image, label], kind="stable"):
                wanted = len(taken) < limit and scores[image, label, index] > floor
                if (
                    wanted
                    and not (_overlaps(boxes[image, index], boxes[image, taken]) > overlap).any()
                ):
                    taken.append(index)
            result[image, label, : len(taken)] = taken
        return result


def _overlaps(box: Array, others: Array) -> Array:
    low, high = np.minimum(box[:2], box[2:]), np.maximum(box[:2], box[2:])
    lows, highs = np.minimum(others[:, :2], others[:, 2:]), np.maximum(others[:, :2], others[:, 2:])
    shared = np.maximum(np.minimum(high, highs) - np.maximum(low, lows), 0).prod(-1)
    return np.asarray(shared / ((high - low).prod() + (highs - lows).prod(-1) - shared))


def suppress(boxes: Value, scores: Value, limit: Dim, overlap: Value, floor: Value) -> Value:
    """See `Suppress`."""
    scalars = [reshape(scalar, []) for scalar in (overlap, floor)]
    return apply(
        Suppress(limit), *(cast(operand, FLOAT32) for operand in (boxes, scores, *scalars))
    )
