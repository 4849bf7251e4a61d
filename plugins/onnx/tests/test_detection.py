import numpy as np
import pytest

import ferrule
from ferrule.testing import noise
from harness import Const, check, single_node

BOXES = np.array(
    [
        [1.2, 0.7, 13.4, 9.1],
        [-6.0, -3.0, 5.0, 7.0],  # over one edge
        [11.0, 6.5, 30.0, 21.0],  # over the other
        [4.2, 3.1, 4.6, 3.3],  # less than a pixel
        [5.0, 5.0, 5.0, 5.0],
        [40.0, 40.0, 44.0, 46.0],  # wholly outside
    ],
    np.float32,
)
IMAGES = np.array([1, 0, 1, 0, 0, 1])
FREE_REGIONS = {"in0": [None] * 4, "in1": [None, None]}
FREE_BOXES = {"in0": [None] * 3, "in1": [None] * 3}


@pytest.mark.parametrize("transform", ["half_pixel", "output_half_pixel"])
@pytest.mark.parametrize("sampling_ratio", [0, 2])
@pytest.mark.parametrize("mode", ["avg", "max"])
def test_roi_align(mode, sampling_ratio, transform):
    attributes = {"output_height": 2, "output_width": 3, "spatial_scale": 0.5, "mode": mode}
    attributes |= {"sampling_ratio": sampling_ratio, "coordinate_transformation_mode": transform}
    check("RoiAlign", noise(2, 3, 7, 9), BOXES, IMAGES, free=FREE_REGIONS, **attributes)


def test_roi_align_does_not_shift_before_opset_16():
    check("RoiAlign", noise(2, 3, 14, 18), BOXES, IMAGES, output_width=2, opset=10)


def test_roi_align_of_no_regions():
    check("RoiAlign", noise(2, 3, 7, 9), BOXES[:0], IMAGES[:0], output_width=2, free=FREE_REGIONS)


def test_roi_align_refuses_an_image_that_is_not_there():
    model, feeds = single_node("RoiAlign", noise(1, 3, 7, 9), BOXES, IMAGES)
    with pytest.raises(ferrule.InputError, match="index 1"):
        ferrule.compile(model).run(feeds)


@pytest.mark.parametrize("scale", [0.5, 1.0])
def test_max_roi_pool(scale):
    x, rois = noise(2, 3, 7, 9) - 2, np.column_stack([IMAGES.astype(np.float32), BOXES])
    check("MaxRoiPool", x, rois, pooled_shape=[2, 3], spatial_scale=scale, free=FREE_REGIONS)


@pytest.mark.parametrize("center_point_box", [0, 1])
@pytest.mark.parametrize("limit", [0, 3, 2**63 - 1])
@pytest.mark.parametrize("given", [Const, np.array])
def test_non_max_suppression(given, limit, center_point_box):
    boxes, scores = np.abs(noise(2, 20, 4)), noise(2, 3, 20)
    settings = given([limit]), given([0.2], np.float32), given(-0.3, np.float32)
    check(
        "NonMaxSuppression",
        boxes,
        scores,
        *settings,
        center_point_box=center_point_box,
        free=FREE_BOXES,
    )


@pytest.mark.parametrize("count", [0, 1, 2])
def test_non_max_suppression_defaults(count):
    boxes, scores = noise(1, 12, 4), np.round(noise(1, 2, 12))
    settings = [np.array([100]), np.array([0.9], np.float32)][:count]
    scores[0, 0, 5] = -np.inf
    check("NonMaxSuppression", boxes, scores, *settings, opset=10)


def test_non_max_suppression_of_no_boxes():
    check("NonMaxSuppression", noise(1, 0, 4), noise(1, 2, 0), np.array([5]), free=FREE_BOXES)
