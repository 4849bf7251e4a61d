"""Values that neither `precision` nor the model's own types allow to be rounded."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import ferrule
from ferrule import ops
from ferrule.ir import FLOAT32, evaluate
from samples.sample import Fixed, Sample, noise, small

pytestmark = pytest.mark.usefixtures("gpu")

HALF = np.dtype(np.float16)


def results_of(build, *operands, **options):
    """On the GPU, and by the reference."""
    graph, feeds = Sample("", build, *map(Fixed, operands)).graph()
    results = ferrule.compile(graph, target="cuda", **options).run(feeds)
    return list(results.values()), list(evaluate(graph, feeds).values())


def whole(*shape, seed=0):
    """Numbers whose products and short sums are exact in float16."""
    return small(*shape, dtype="float16", low=-2, high=3, seed=seed)


def test_a_concatenation_stays_exact_where_a_longer_one_goes_to_a_product():
    def build(x, y):
        longer = ops.concat([x, y, x], 1)
        return ops.concat([x, y], 1), ops.matmul(longer, ops.constant(noise(24, 8)))

    results, expected = results_of(build, noise(3, 8), noise(3, 8, seed=1), precision="bfloat16")
    assert_array_equal(results[0], expected[0])


def residual(x):
    x = x * 3
    product = ops.matmul(ops.cast(x, HALF), ops.constant(np.eye(16, dtype=HALF)))
    return ops.cast(product, FLOAT32) + x


def float32_bias(x):
    h = ops.cast(x, HALF)
    product = ops.matmul(ops.sign(h), ops.constant(whole(16, 16)))
    return ops.cast(product, FLOAT32) + ops.constant(noise(16) * 1e6) + ops.cast(h, FLOAT32)


def scaled(x, groups=1):
    image = ops.reshape(ops.sign(ops.cast(x, HALF)), [1, 4, 4, 4])
    sums = ops.conv(image, ops.constant(whole(4, 4 // groups, 1, 1)), groups=groups)
    return ops.pool("max", ops.cast(sums, FLOAT32) * 100001.0, [2, 2])


def scaled_depthwise(x):
    return scaled(x, groups=4)


def biased_image(x):
    image = ops.reshape(ops.sign(ops.cast(x, HALF)), [1, 4, 4, 4])
    sums = ops.conv(image, ops.constant(whole(4, 4, 1, 1)))
    return ops.cast(sums, FLOAT32) + ops.constant(noise(4, 1, 1))


def selected(x):
    image = ops.reshape(x, [1, 4, 4, 4])
    sums = ops.conv(ops.sign(ops.cast(image, HALF)), ops.constant(whole(4, 4, 1, 1)))
    return ops.pool("max", ops.where(sums < 0, image, image * 3), [2, 2])


@pytest.mark.parametrize(
    "build", [residual, float32_bias, scaled, scaled_depthwise, biased_image, selected]
)
def test_what_a_mixed_model_computes_in_float32_is_not_rounded(build):
    assert_array_equal(*results_of(build, noise(4, 16)))
