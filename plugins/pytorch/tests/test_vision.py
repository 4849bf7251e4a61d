import pytest
import torch

import ferrule
from harness import agrees, check, noise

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


def test_batched_nms_takes_either_of_its_methods(vision):
    """The two differ for boxes at negative coordinates."""

    def function(corners, scores):
        kept = scores > -1
        labels = torch.arange(len(scores)) % 3
        return vision.batched_nms(corners[kept], scores[kept], labels[kept], 0.3)

    counts = 30, 0, 1, 1000, 1001
    cases = ([boxes(n) * 3 - 40, noise(n).abs()] for n in counts)
    shapes = {"corners": ("count", 4), "scores": ("count",)}
    agrees(function, *cases, [boxes(5), -2 - noise(5).abs()], shapes=shapes)


@pytest.mark.parametrize("module", ["torchvision.transforms", "torchvision.transforms.v2"])
def test_transforms_at_any_size(module):
    transforms = pytest.importorskip(module)
    normalize = transforms.Normalize([0.4, 0.5, 0.6], [0.2, 0.3, 0.4])
    prepare = transforms.Compose([transforms.Resize(24), transforms.CenterCrop(20), normalize])
    cases = [noise(3, 30, 40)], [noise(3, 250, 377)]
    agrees(lambda x: prepare(x.abs()), *cases, shapes={"x": (3, "h", "w")})


def test_mask_rcnn():
    detection = pytest.importorskip("torchvision.models.detection")
    torch.manual_seed(0)
    layers = (torch.nn.Conv2d(width, 8, 3, stride, 1) for width, stride in ((3, 4), (8, 2), (8, 2)))
    backbone = detection.backbone_utils.BackboneWithFPN(
        torch.nn.Sequential(*layers), {name: name for name in "012"}, [8] * 3, 8
    )
    anchors = detection.rpn.AnchorGenerator([(16,), (32,), (64,), (128,)], [(0.5, 2.0)] * 4)
    limits = {"rpn_post_nms_top_n_test": 20, "box_detections_per_img": 5}
    net = detection.MaskRCNN(backbone, 3, 64, 96, rpn_anchor_generator=anchors, **limits).eval()
    cases = [[[noise(3, 48, 72, seed=seed)]] for seed in range(3)]
    assert len(net(*cases[0])[0]["masks"]) == 5
    agrees(net, *cases, tolerance=1e-4)
