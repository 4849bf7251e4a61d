"""How the driver cuts a product up changes no bit of its result."""

import numpy as np
import pytest

import ferrule
from ferrule import _native, ops
from runtime.methods import methods
from samples.sample import Sample, assert_close, noise, weights

pytestmark = pytest.mark.usefixtures("isa")


@pytest.mark.parametrize("is_constant", [True, False])
@pytest.mark.parametrize(
    ("batch", "rows", "depth", "columns"),
    [((), 1, 9001, 1), ((), 3, 5000, 7), ((), 40, 1700, 21), ((2,), 5, 4000, 8)],
    ids=str,
)
def test_a_deep_and_narrow_product_is_split_by_its_depth(
    monkeypatch, batch, rows, depth, columns, is_constant
):
    monkeypatch.setattr(_native, "schedulable_cores", lambda: 16)
    a, b = noise(*batch, rows, depth), noise(*batch, depth, columns, seed=1) / np.float32(64)
    bias = noise(columns, seed=2)

    def build(a, fed):
        sums = ops.matmul(a, ops.constant(b) if is_constant else fed)
        return ops.tanh(ops.relu(sums + ops.constant(bias)))

    graph, feeds = Sample("", build, a, b).graph()
    alone, shared = (ferrule.compile(graph, threads=count) for count in (1, 8))
    result = alone.run(feeds)["y0"]
    assert shared.run(feeds)["y0"].tobytes() == result.tobytes()
    assert methods(shared) == ["split_k"] != methods(alone)
    assert_close([result], [np.tanh(np.maximum(a.astype(float) @ b + bias, 0)).astype("float32")])


def test_a_loop_that_goes_back_and_forth_over_its_weights_repeats_its_bits():
    graph, feeds = Sample("", lambda x: ops.matmul(x, weights(300, 2000)), noise(2, 300)).graph()
    model = ferrule.compile(graph)
    assert len({model.run(feeds)["y0"].tobytes() for _ in range(4)}) == 1
