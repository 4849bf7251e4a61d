import pytest
import torch

import ferrule
from harness import check, noise

pytestmark = pytest.mark.pretrained


@pytest.fixture
def vision():
    return pytest.importorskip("torchvision.ops")


def boxes(count):
    corners = noise(count, 2).abs() * 4
    return torch.cat([corners, corners + noise(count, 2, seed=1).abs() * 6 + 1], 1)


def test_nms(vision):
    inside_out = boxes(40)
    inside_out[::3] = inside_out[::3].roll(2, 1)
    others = [(inside_out, noise(40))]
    check(lambda *x: vision.nms(*x, 0.3), boxes(30), noise(30), free=True, others=others)


def test_nms_may_keep_one_box_or_none(vision):
    model = ferrule.compile(
        lambda corners, scores: vision.nms(corners, scores, 0.3),
        example=(boxes(5), noise(5)),
        shapes={"corners": ("count", 4), "scores": ("count",)},
    )
    for case in (boxes(0), noise(0)), (boxes(1).repeat(3, 1), noise(3)), (boxes(9), noise(9)):
        assert model(*case).tolist() == vision.nms(*case, 0.3).tolist()


def test_regions(vision):
    def function(x, rois):
        return (
            vision.roi_align(x, rois, (2, 3), 0.7),
            vision.roi_align(x, rois, (3, 2), 1.2, 2, aligned=True),
            vision.roi_pool(x, rois, (2, 3), 0.7),
        )

    rois = torch.cat([torch.arange(7).unsqueeze(1) % 2, boxes(7)], 1)
    check(function, noise(2, 3, 9, 11), rois)


def test_deformable_convolution(vision):
    def function(x, offsets, weight, bias, mask):
        window = (2, 1), (1, 0), (1, 2)
        return (
            vision.deform_conv2d(x, offsets, weight, bias, *window, mask),
            vision.deform_conv2d(x, offsets, weight, None, *window),
        )

    shapes = (2, 4, 7, 8), (2, 24, 4, 6), (6, 2, 3, 2), (6,), (2, 12, 4, 6)
    check(function, *(noise(*shape) for shape in shapes))
