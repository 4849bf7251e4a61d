"""Which tensors are likely to hold many zeros; see csrc/cpu/micro/loops/sparse.h."""

from __future__ import annotations

import numpy as np

from ferrule.ir import Value
from ferrule.ops.basic.casting import Cast
from ferrule.ops.basic.elementwise import Elementwise
from ferrule.ops.basic.movement import Movement
from ferrule.ops.nn.pooling import Pool

_FURTHEST = 5
_KEEPING = (Elementwise("minimum"), Elementwise("multiply"))


def is_rectified(value: Value, steps: int = _FURTHEST) -> bool:
    """Whether it comes from a ReLU, through a few ops that keep zeros. It is only a hint."""
    if (node := value.producer) is None or steps == 0:
        return False
    if node.op == Elementwise("maximum"):
        return any(x.is_constant and not np.any(x.constant) for x in node.inputs)
    keeps_zeros = isinstance(node.op, (Movement, Cast, Pool)) or node.op in _KEEPING
    # A gate for each channel is seldom shut.
    sources = (
        x for x in node.inputs if not isinstance(node.op, Elementwise) or x.shape == value.shape
    )
    return keeps_zeros and any(is_rectified(x, steps - 1) for x in sources)
