"""Non-maximum suppression compares only boxes that are near, and must miss none."""

import numpy as np
import pytest

import ferrule
from ferrule import ops
from ferrule.ir import evaluate
from samples.sample import Sample

ODD = [np.nan, np.inf, -np.inf, 3e38, -3e38, 1e-40, 0.0, 500.0]


@pytest.mark.parametrize("overlap", [-0.5, 0, 0.3, 1, np.nan])
@pytest.mark.parametrize("spoiled", [0, 60])
@pytest.mark.usefixtures("isa")
def test_the_same_boxes_are_kept_as_when_all_pairs_are_compared(overlap, spoiled):
    rng = np.random.default_rng(spoiled)
    corners = rng.integers(-60, 60, (2, 700, 2))
    boxes = np.concatenate([corners, corners + rng.integers(-12, 13, corners.shape)], 2)
    boxes = boxes.astype(np.float32)
    boxes.flat[rng.integers(boxes.size, size=spoiled)] = rng.choice(ODD, spoiled)
    operands = boxes, rng.random((2, 1, 700), np.float32), np.float32(overlap), np.float32(0.1)
    graph, feeds = Sample("", lambda b, s, *rest: ops.suppress(b, s, 700, *rest), *operands).graph()
    np.testing.assert_equal(ferrule.compile(graph).run(feeds), evaluate(graph, feeds))
