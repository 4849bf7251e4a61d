import numpy as np
import pytest

import ferrule
from ferrule.testing import noise
from harness import Const, check, run_onnx_reference, single_node

PADDINGS = ["zeros", "border", "reflection"]


@pytest.mark.parametrize("align_corners", [0, 1])
@pytest.mark.parametrize("padding", PADDINGS)
@pytest.mark.parametrize(
    ("mode", "rank"), [("nearest", 2), ("linear", 2), ("cubic", 2), ("nearest", 3), ("linear", 3)]
)
def test_grid_sample(mode, rank, padding, align_corners):
    x, grid = noise(2, 3, *(4, 5, 6)[:rank]), 1.5 * noise(2, *(6, 7, 2)[:rank], rank)
    check("GridSample", x, grid, mode=mode, padding_mode=padding, align_corners=align_corners)


def test_cubic_over_three_axes():
    x, grid = noise(1, 2, 3, 4, 5), noise(1, 2, 1, 3, 3)
    check("GridSample", x, grid, mode="cubic", oracle=run_onnx_reference)


@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
def test_mode_names_of_opset_16(mode):
    check("GridSample", noise(1, 2, 4, 5), noise(1, 3, 2, 2), mode=mode, opset=16)


@pytest.mark.parametrize("padding", PADDINGS)
def test_nearest_rounds_ties_to_even(padding):
    across = np.arange(-6, 7, dtype=np.float32) / 2
    grid = np.stack([across, np.zeros_like(across)], -1)[None, None]
    check("GridSample", noise(1, 2, 1, 4), grid, mode="nearest", padding_mode=padding)


def test_a_point_outside_is_zero_whatever_the_edge_holds():
    x = np.full((1, 1, 2, 2), np.inf, np.float32)
    grid = np.array([[[[5, 0], [-1e30, 1e30]]]], np.float32)
    check("GridSample", x, grid, oracle=[np.zeros((1, 1, 1, 2), np.float32)])


@pytest.mark.parametrize("align_corners", [0, 1])
@pytest.mark.parametrize("given", [Const, np.array])
@pytest.mark.parametrize("image", [(4, 5), (2, 4, 3)])
def test_affine_grid(image, given, align_corners):
    theta = noise(2, len(image), len(image) + 1)
    check("AffineGrid", theta, given([2, 3, *image]), align_corners=align_corners)


def test_a_grid_must_fit_its_images():
    model, _ = single_node("GridSample", noise(2, 1, 4, 5), noise(2, 3, 3, 3))
    with pytest.raises(ferrule.ModelError, match=r"grid of shape \(2, 3, 3, 3\)"):
        ferrule.import_model(model)
