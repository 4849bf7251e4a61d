"""Float32 products on AMX, which must be no less right than those on vectors."""

import numpy as np
import pytest

import ferrule
from ferrule import ops
from ferrule.ir import evaluate
from ferrule.targets.cpu import machine
from samples.sample import Sample, assert_close, noise, spoiled, weights

pytestmark = pytest.mark.skipif(not machine.uses_amx(), reason="this CPU has no AMX")


@pytest.fixture
def both(monkeypatch):
    """Runs a graph with and without tiles, and gives the reference's result too."""

    def run(build, *operands):
        graph, feeds = Sample("", build, *operands).graph()
        results = []
        for isa, threads in [("amx", 1), ("amx", 2), ("avx512", 1)]:
            monkeypatch.setenv("FERRULE_ISA", isa)
            results += ferrule.compile(graph, threads=threads).run(feeds).values()
        np.testing.assert_equal(results[0], results[1])
        return *results[1:], *evaluate(graph, feeds).values()

    return run


@pytest.mark.parametrize(
    ("batch", "rows", "depth", "columns"),
    [((), 251, 759, 497), ((), 123, 1501, 753), ((3,), 315, 1400, 505), ((), 533, 603, 507)],
    ids=str,
)
def test_products_are_as_accurate_as_on_vectors(both, batch, rows, depth, columns):
    a, b = noise(*batch, rows, depth), noise(*batch, depth, columns, seed=1)
    tiles, vectors, _ = both(ops.matmul, a, b)
    exact = a.astype(np.float64) @ b
    assert (tiles != vectors).mean() > 0.5
    assert np.linalg.norm(tiles - exact) <= np.linalg.norm(vectors - exact)


def test_a_single_term_is_within_two_roundings_and_has_no_bias(both):
    a, scales = np.abs(noise(128, 768)), np.abs(noise(768, seed=1))
    tiles, vectors, _ = both(ops.matmul, a, np.diag(scales))
    errors = tiles / (a.astype(np.float64) * scales) - 1
    assert (tiles != vectors).any()
    assert np.abs(errors).max() < 2**-22
    assert abs(errors.mean()) < 2**-28


def test_a_permutation_moves_numbers_exactly(both):
    a = noise(128, 768)
    tiles, _, _ = both(ops.matmul, a, np.eye(768, dtype=np.float32)[::-1].copy())
    np.testing.assert_equal(tiles, a[:, ::-1])


@pytest.mark.parametrize(("channels", "groups"), [(32, 1), (47, 1), (190, 2)])
def test_convolutions_with_each_epilogue(both, channels, groups):
    def build(x):
        options = {"strides": [2, 2], "padding": ([2, 1], [1, 3]), "groups": groups}
        shape = (761 * groups, channels // groups, 3, 5)
        y = ops.conv(x, weights(*shape), weights(shape[0]), **options)
        other = ops.conv(x, weights(*shape, seed=2), **options)
        return ops.tanh(ops.relu(other + y))

    tiles, vectors, expected = both(build, noise(2, channels, 27, 35))
    assert (tiles != vectors).any()
    assert_close([tiles], [expected], atol=2e-5)


@pytest.mark.parametrize("side", [0, 1])
@pytest.mark.parametrize(
    "change",
    [
        lambda x: spoiled(x, np.inf, -np.inf),
        lambda x: spoiled(x, np.finfo(np.float32).max),
        lambda x: x * np.float32(1e-37),
        lambda x: x * np.float32(1e-43),
    ],
)
def test_extreme_operands_are_left_to_the_vectors(both, side, change):
    operands = [noise(128, 768), noise(768, 512, seed=1)]
    operands[side] = change(operands[side])
    tiles, vectors, _ = both(ops.matmul, *operands)
    np.testing.assert_equal(tiles, vectors)


@pytest.mark.parametrize("bits", [0x7FC00000, 0x7FFFFFFF, 0xFFFFFFFF, 0x7F800001], ids=hex)
def test_every_nan_spoils_its_own_row_and_column(both, bits):
    a, b = noise(128, 768), noise(768, 512, seed=1)
    a.view(np.uint32)[5, 7] = b.view(np.uint32)[9, 100] = bits
    tiles, vectors, _ = both(ops.matmul, a, b)
    assert np.isnan(tiles).sum() == 128 + 512 - 1
    assert (tiles != vectors)[:5, :100].any()
    np.testing.assert_allclose(tiles, vectors, atol=2e-4)
