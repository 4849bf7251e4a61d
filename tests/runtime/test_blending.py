"""The kernel under resizing and sampling, against a product with the dense matrix of its taps."""

import numpy as np
import pytest

import ferrule
from ferrule import ops
from ferrule.ops.vision.blending import Taps, blend
from samples.sample import Sample, noise, small

pytestmark = pytest.mark.usefixtures("isa")


def along_axis_1(x, indices, weights):
    return blend(ops.cast(x, "float32"), [Taps(indices, weights)], 1)


@pytest.mark.parametrize("dtype", ["float32", "uint8", "int8"])
def test_slices_of_every_length(dtype):
    indices, weights = small(5, 300, low=-2, high=11), noise(5, 300)
    sample = Sample("", along_axis_1, noise(1, 11, 1, dtype=dtype), indices, weights)
    model = ferrule.compile(sample.graph(free=True)[0])
    matrix = np.einsum("tp,tps->ps", weights, indices[..., None] == np.arange(11), dtype=float)
    for inner in (1, 2, 3, 4, 7, 16, 37, 131):
        x = noise(18, 11, inner, dtype=dtype)
        np.testing.assert_allclose(model(x, indices, weights), matrix @ x, 0, 1e-5 * x.max())


def test_an_index_beyond_the_axis_is_an_error():
    graph, feeds = Sample("", along_axis_1, noise(2, 3, 4), np.array([[3]]), noise(1, 1)).graph()
    with pytest.raises(ferrule.InputError, match="index 3 is out of range for an axis of size 3"):
        ferrule.compile(graph).run(feeds)


def test_an_image_of_bytes_is_not_copied_as_floats():
    def shrink(x):
        return ops.resize(ops.cast(x, "float32"), {0: 4}, ops.Resampling("linear"))

    graph, _ = Sample("", shrink, noise(90, 30, dtype="uint8")).graph()
    assert [site.label for site in ferrule.compile(graph)._program.sites] == ["blend"]


@pytest.mark.parametrize("size", [5, 40])
def test_a_large_constant_is_resized(size):
    """As a vision transformer's table of positions is. It is too large to fold as it is built."""
    table = np.broadcast_to(noise(300, 1, 20), (300, 20, 20))

    def build(x):
        return x + ops.resize(ops.constant(table), {1: size}, ops.Resampling("linear"))

    graph, feeds = Sample("", build, np.float32(0)).graph()
    (result,) = ferrule.compile(graph).run(feeds).values()
    np.testing.assert_allclose(result, np.repeat(table[:, :1], size, 1), 1e-6)
