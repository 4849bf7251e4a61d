"""Layers large enough for each method to share out, among more threads than a test machine has."""

import numpy as np
import pytest

import ferrule
from ferrule import ops
from samples.sample import Sample, noise, weights


def convolved(x, filters, window, groups=1):
    kernel = weights(filters, x.shape[1] // groups, window, window)
    return ops.tanh(ops.conv(x, kernel, groups=groups, padding="same_upper"))


def inverted_block(x):
    return convolved(convolved(convolved(x, 67, 1), 67, 3, groups=67), 5, 1)


LAYERS = {
    "deep products": (lambda a, b: ops.tanh(ops.matmul(a, b)), [(2, 315, 1400), (2, 1400, 505)]),
    "many filters": (lambda x: convolved(x, 130, 3), [(1, 41, 19, 23)]),
    "many places": (lambda x: convolved(x, 17, 3), [(2, 9, 61, 67)]),
    "narrow groups": (lambda x: convolved(x, 20, 3, groups=5), [(2, 20, 31, 29)]),
    "depth-first": (inverted_block, [(3, 5, 71, 45)]),
    "long sums": (lambda x: ops.reduce("sum", x, [1]), [(2, 1001, 300)]),
    "attention": (
        lambda *operands: ops.attention(*operands, scale=0.3),
        [(2, 330, 17), (2, 401, 17), (2, 401, 33)],
    ),
}


@pytest.mark.parametrize("cap", ["avx2", "avx512", "amx"])
@pytest.mark.parametrize("name", LAYERS)
def test_every_bit_is_as_on_one_thread(name, cap, monkeypatch):
    monkeypatch.setenv("FERRULE_ISA", cap)
    monkeypatch.setattr("ferrule._native.schedulable_cores", lambda: 64)
    build, shapes = LAYERS[name]
    graph, feeds = Sample("", build, *(noise(*shape) / 8 for shape in shapes)).graph()
    alone = ferrule.compile(graph, threads=1).run(feeds)
    for threads in (3, 16):
        np.testing.assert_equal(ferrule.compile(graph, threads=threads).run(feeds), alone)


@pytest.mark.parametrize("threads", [1, 2, 3, 16])
def test_a_repeated_product_is_whole_in_either_order(threads, monkeypatch):
    monkeypatch.setattr("ferrule._native.schedulable_cores", lambda: 64)
    right = noise(301, 2777)
    graph, _ = Sample("", lambda x: ops.matmul(x, ops.constant(right)), noise(3, 301)).graph()
    model = ferrule.compile(graph, threads=threads)
    for seed in range(3):
        left = noise(3, 301, seed=seed)
        np.testing.assert_allclose(model(left), left.astype(np.float64) @ right, atol=1e-4)
