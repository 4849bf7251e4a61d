"""Products with weights that stay in a few bits."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import ferrule
from ferrule import ops
from ferrule.ir import FLOAT32, Builder, Symbol, TensorType, evaluate
from ferrule.runtime.model import program_of
from ferrule.runtime.session import watched_step
from ferrule.tools.kernels import weight_bytes
from samples.sample import noise, small

pytestmark = pytest.mark.usefixtures("gpu")

COLUMNS = 22


def layer(bits, depth, block):
    blocks = -(-depth // block)
    with Builder() as builder:
        x = builder.input("x", TensorType(FLOAT32, (Symbol("batch"), Symbol("length"), depth)))
        codes = noise(COLUMNS, -(-depth * bits // 8), dtype="uint8")
        scales = noise(COLUMNS, blocks) / np.float32(2**bits * depth**0.5)
        zeros = small(COLUMNS, blocks, dtype="uint8", low=0, high=2**bits)
        parameters = map(ops.constant, (codes, scales, zeros))
        builder.output("y", ops.packed_matmul(x, *parameters, bits=bits, block=block) + 1)
    return builder.graph


def run_labels(model, x):
    program, timings = program_of(model), []
    watched_step(model.session(), {"x": x}, timings)
    return [program.sites[site].label for site, *_ in timings]


@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize(("depth", "block"), [(320, 32), (24, 100), (48, 12), (13, 4)])
def test_few_rows_and_many(bits, depth, block):
    graph = layer(bits, depth, block)
    model = ferrule.compile(graph, target="cuda")
    for shape in [(1, 1), (2, 4), (3, 3), (0, 2), (1, 70)]:
        feeds = {"x": noise(*shape, depth)}
        assert_allclose(model.run(feeds)["y"], evaluate(graph, feeds)["y"], 0, 2e-6, strict=True)


def test_weights_stay_small_and_are_unpacked_only_for_many_rows():
    graph, feeds = layer(4, 320, 32), {"x": noise(1, 9, 320)}
    model = ferrule.compile(graph, target="cuda", precision="float16")
    assert weight_bytes(program_of(model)) < 0.7 * 320 * COLUMNS
    assert run_labels(model, noise(1, 1, 320)) == ["packed_matmul", "elementwise"]
    assert run_labels(model, feeds["x"]) == ["unpack", "copy", "matmul", "elementwise"]
    assert_allclose(model.run(feeds)["y"], evaluate(graph, feeds)["y"], 0, 2e-3)
