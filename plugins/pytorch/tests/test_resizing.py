import itertools

import pytest
import torch
import torch.nn.functional as F  # noqa: N812

from ferrule import UnsupportedError
from harness import check, noise

FILTERS = [
    {"mode": "nearest"},
    {"mode": "nearest-exact"},
    *(
        {"mode": mode, "align_corners": corners, "antialias": antialias}
        for mode in ("bilinear", "bicubic")
        for corners, antialias in itertools.product((False, True), repeat=2)
    ),
]


def name(options):
    return "-".join(key if value is True else value for key, value in options.items() if value)


@pytest.mark.parametrize("options", FILTERS, ids=name)
def test_sizes_and_factors(options):
    def function(x):
        sizes = [F.interpolate(x, size, **options) for size in [(4, 11), (1, 21)]]
        factors = [(0.6, 1.7), (1.09, 2.1), (2, 3)]  # the second keeps one size and doubles one
        return sizes, [F.interpolate(x, scale_factor=factor, **options) for factor in factors]

    check(function, noise(2, 3, 9, 7))


@pytest.mark.parametrize("options", [FILTERS[0], FILTERS[3]], ids=name)
def test_free_sizes(options):
    def function(x, like):
        scaled = [F.interpolate(x, scale_factor=by, **options) for by in [2, (0.5, 1.7)]]
        return scaled, F.interpolate(x, like.shape, **options)

    others = [(noise(1, 3, 4, 10), noise(4, 3))]
    check(function, noise(2, 3, 9, 7), noise(5, 12), free=True, others=others)


def test_one_and_three_axes():
    def function(x):
        return [
            F.interpolate(tensor, scale_factor=factor, mode=mode)
            for tensor, blend in [(x[0, 0], "linear"), (x, "trilinear")]
            for mode in ("nearest", blend)
            for factor in (1.1, 2.1)
        ]

    check(function, noise(1, 2, 3, 4, 5))


def test_nearest_breaks_ties_as_float32_does():
    def function(x):
        return [
            F.interpolate(x[..., :length], size, mode=mode)
            for mode in ("nearest", "nearest-exact")
            for length, size in [(2, 82), (26, 22), (2, 41), (14, 46)]
        ]

    check(function, torch.arange(26.0).reshape(1, 1, 26))


def test_nearest_follows_its_factor_in_a_large_image():
    check(lambda x: F.interpolate(x, scale_factor=(2.1, 1.001)), noise(1, 1, 4, 150))


def test_bytes_are_blended_in_fixed_point():
    x = noise(1, 3, 25, 4, dtype=torch.int8).view(torch.uint8)
    filters = [("nearest", False), ("bilinear", False), ("bilinear", True), ("bicubic", True)]
    check(lambda x: [F.interpolate(x, (3, 9), mode=m, antialias=a) for m, a in filters], x)
    with pytest.raises(UnsupportedError, match="convert to a float"):
        check(lambda x: F.interpolate(x, (3, 9), mode="bicubic"), x)


def test_antialiasing_rounds_its_coordinates_as_pytorch_does():
    check(
        lambda x: F.interpolate(x, (2, 701), mode="bilinear", antialias=True), noise(1, 1, 2, 900)
    )


@pytest.mark.parametrize("mode", ["nearest", "bilinear", "bicubic"])
def test_grid_sample(mode):
    def function(x, grid):
        settings = [("zeros", True), ("border", False), ("reflection", mode == "bilinear")]
        return [F.grid_sample(x, grid, mode, *setting) for setting in settings]

    ties = (noise(2, 5, 6, 2) * 12).round() / 8
    check(function, noise(2, 3, 4, 5), ties)


def test_affine_grids_and_volumes():
    def function(x, theta):
        grids = [F.affine_grid(theta, [2, 3, 4, 1, 2], corners) for corners in (False, True)]
        flat = F.affine_grid(theta[:, :2, :3], x[:, :, 0].shape, align_corners=True)
        return grids, flat, F.grid_sample(x, grids[0], align_corners=False)

    with pytest.warns(UserWarning, match="unit-size"):
        check(function, noise(2, 3, 4, 5, 6), noise(2, 3, 4))
