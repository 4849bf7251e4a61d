"""Runs of elementwise functions that have one loop must round as the separate ones do."""

import numpy as np
import pytest

import ferrule
from ferrule import ops
from samples.sample import Sample, noise, spoiled

pytestmark = pytest.mark.usefixtures("isa")


def shared_product(x, a, b):
    product = x * a
    return (product + b) * product


FORMS = {
    "affine": lambda x, a, b: b + a * x,
    "ramp": lambda x, a, b: ops.maximum(x * a + b, b),
    "hard_sigmoid": lambda x, a, b: ops.minimum(ops.maximum(x * a + b, 0), 1),
    "hard_swish": lambda x, a, b: ops.minimum(ops.maximum(x * a + b, 0), 1) * x,
    "gated by another": lambda x, a, b: ops.minimum(ops.maximum(x * a + b, 0), 1) * -x,
    "swish by a quotient": lambda x, a, b: x * ops.minimum(ops.maximum(x + b, 0), 6) / a,
    "swish by a product": lambda x, a, b: a * (ops.minimum(ops.maximum(x + b, 0), 6) * x),
    "clamp": lambda x, a, b: ops.minimum(ops.maximum(a, x), b),
    "leaky": lambda x, a, b: ops.where(x < b, x * a, x),
    "leaky of another": lambda x, a, b: ops.where(x < b, x * a, -x),
    "one after another": lambda x, a, b: (abs(x) * a + (x - b)) * (x / a) + (b - x) * x,
    "shared product": shared_product,
}


@pytest.mark.parametrize("shape", [(), (77,), (5, 1), (5, 77)], ids=str)
@pytest.mark.parametrize("form", FORMS)
def test_an_idiom_gives_the_bits_of_its_parts(form, shape):
    x = spoiled(noise(5, 77), np.nan, np.inf, -np.inf, 0.0)
    a, b = (
        noise(5, 77, seed=seed).ravel()[: int(np.prod(shape))].reshape(shape) for seed in (1, 2)
    )
    graph, feeds = Sample("", FORMS[form], x, a, b).graph()
    fused, apart = (ferrule.compile(graph, opt_level=level).run(feeds) for level in (2, 0))
    np.testing.assert_equal(fused, apart)
