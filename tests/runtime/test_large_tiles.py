"""Winograd's tiles of four outputs along an axis, which only `precision="bfloat16"` allows."""

import numpy as np
import pytest

import ferrule
from ferrule import _native, ops
from ferrule.ir import evaluate
from ferrule.targets.cpu import machine
from runtime.methods import methods
from samples.sample import Sample, noise, spoiled

BOUND = 2.0**-7  # of rounding both operands to bfloat16


@pytest.fixture(autouse=True)
def _in_float32(isa, monkeypatch):
    monkeypatch.setattr(_native, "schedulable_cores", lambda: 16)
    if machine.loader().microkernel("bfloat16"):
        pytest.skip(f"{isa} multiplies in bfloat16")


def errors(x, w, **options):
    """Each finite output's, against the magnitudes of its own terms."""

    def graph_of(x, w):
        return Sample("", lambda x: ops.conv(x, ops.constant(w), **options), x).graph()

    graph, feeds = graph_of(x, w)
    model, other = (ferrule.compile(graph, precision="bfloat16", threads=n) for n in (1, 5))
    result = model.run(feeds)["y0"]
    assert methods(model)[-1] == "winograd"
    np.testing.assert_array_equal(other.run(feeds)["y0"], result)
    assert not np.array_equal(ferrule.compile(graph).run(feeds)["y0"], result, equal_nan=True)
    x, w = x.astype(float), w.astype(float)
    exact, sizes = (evaluate(*graph_of(*pair))["y0"] for pair in ((x, w), (abs(x), abs(w))))
    np.testing.assert_array_equal(np.isfinite(result), finite := np.isfinite(exact))
    return np.abs(result[finite] - exact[finite]) / np.maximum(sizes[finite], 1e-300)


@pytest.mark.parametrize(
    ("shape", "window", "options"),
    [
        ((2, 40, 31, 38), (3, 3), {"padding": ([1, 1], [1, 1])}),
        ((1, 131, 33, 30), (3, 3), {"padding": ([2, 0], [0, 3])}),
        ((1, 48, 45, 47), (3, 3), {"padding": "same_lower", "dilations": [2, 3]}),
        ((2, 101, 1001), (3,), {"padding": ([1], [1])}),
    ],
    ids=str,
)
def test_each_output_is_far_within_the_bound(shape, window, options):
    x, w = noise(*shape), noise(53, shape[1], *window, seed=1)
    assert errors(x, w, **options).max() < BOUND / 1000
    assert errors(spoiled(x, np.nan, np.inf, -np.inf), w, **options).max() < BOUND / 1000


@pytest.mark.parametrize("size", [10, 100, 1e4, 1e8, 1e30])
def test_a_large_pixel_does_not_drown_the_outputs_of_its_tile_that_do_not_see_it(size):
    x = noise(1, 48, 40, 40)
    x[:, :, 3:20:7, ::9] *= size
    assert errors(x, noise(64, 48, 3, 3, seed=1), padding="same_upper").max() < BOUND / 100
