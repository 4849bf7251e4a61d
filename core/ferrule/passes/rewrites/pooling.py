"""Letting a pool do its own padding."""

from __future__ import annotations

import dataclasses

from ferrule import ops
from ferrule.ir import Value, dims
from ferrule.ops.basic.movement import Pad
from ferrule.ops.nn.pooling import Pool
from ferrule.passes.patterns import capture, node
from ferrule.passes.rewriter import Rewrites, guard
from ferrule.passes.rewrites.queries import filled, op_of

rewrites = Rewrites()

_RECTIFIED = node("maximum", capture(), filled(0), name="x", shared=True)


@rewrites.add(node(Pool, node(Pad, _RECTIFIED, filled(0), name="padded")))
def pad_into_max_pool(root: Value, padded: Value, x: Value) -> Value:
    """After a ReLU, a zero changes the maximum of no window that also has a real element."""
    pad, pool = op_of(padded, Pad), op_of(root, Pool)
    guard(pool.reduction == "max" and set(pool.dilations) == {1}, "it is no plain maximum")
    guard(not any(width != 0 for width in pool.before + pool.after), "it has padding of its own")
    guard(pad.before[:2] == pad.after[:2] == (0, 0), "it pads the batch or the channels")
    before, after = pad.before[2:], pad.after[2:]
    for front, back, window in zip(before, after, pool.kernel, strict=True):
        guard(dims.less(front + back, window) == 1, "a window could hold nothing but padding")
    return ops.apply(dataclasses.replace(pool, before=before, after=after), x)
