"""Drawing from the distributions that logits describe."""

from __future__ import annotations

from ferrule.ir import FLOAT64, Dim, Value, finite_range
from ferrule.ops.basic.casting import cast
from ferrule.ops.basic.elementwise import minimum, where
from ferrule.ops.math.floats import is_finite
from ferrule.ops.nn.normalization import softmax
from ferrule.ops.tensor.creation import random
from ferrule.ops.tensor.reduction import cumulative
from ferrule.ops.tensor.searching import bisect
from ferrule.ops.tensor.shaping import slice_axis


def draw_classes(logits: Value, count: Dim, seed: int | None = None) -> Value:
    """`count` int64 classes for each row of a matrix. One whose logit is not finite never comes."""
    wide = cast(logits, FLOAT64)
    finite = where(is_finite(wide), wide, finite_range(FLOAT64)[0])
    shares = cumulative("sum", softmax(finite), 1)
    uniform = random("uniform", (logits.shape[0], count), FLOAT64, seed)
    targets = uniform * slice_axis(shares, 1, -1, None)
    drawn = bisect(shares, targets, lambda share, target: share <= target)
    return minimum(drawn, logits.shape[1] - 1)
