"""Products that take two terms in one multiplication. Any CPU with AVX-512 can test them."""

import pickle

import numpy as np
import pytest

import ferrule
from ferrule import _native, ops
from ferrule.ir import evaluate
from ferrule.targets.cpu import machine
from samples.sample import Sample, assert_close, noise, spoiled, weights


@pytest.fixture(params=["avx512"])
def compiled(request, monkeypatch):
    """Compiles a graph as for a CPU that has spare adders, or for one that has not."""
    if request.param not in _native.instruction_sets():
        pytest.skip("this CPU has no AVX-512")
    monkeypatch.setenv("FERRULE_ISA", request.param)
    monkeypatch.setattr(machine, "schedulable_cores", lambda: 16)

    def compile_graph(graph, *, pairs=True, **options):
        monkeypatch.setattr(_native, "has_spare_adders", lambda: pairs)
        return ferrule.compile(graph, **options)

    return compile_graph


@pytest.fixture
def both(compiled):
    """The paired result, which is the same on any number of threads, and the plain one."""

    def run(graph, feeds):
        paired, *others = (compiled(graph, threads=n).run(feeds)["y0"] for n in (1, 2, 7))
        for other in others:
            np.testing.assert_equal(other, paired)
        return paired, compiled(graph, pairs=False).run(feeds)["y0"]

    return run


def product(a, b):
    """A graph with a free number of rows, and its feeds."""
    return Sample("", lambda x: ops.matmul(x, ops.constant(b)), a).graph(free=True)


def powers(count, reach, seed):
    return (10 ** np.random.default_rng(seed).uniform(-reach, reach, count)).astype(np.float32)


def error(result, a, b):
    """The root mean square, each against the length of its own vector of terms."""
    a, b = a.astype(np.float64), b.astype(np.float64)
    return np.sqrt(np.mean((result - a @ b) ** 2 / (a**2 @ b**2)))


@pytest.mark.parametrize("rows", [1, 2, 3, 4, 5, 6, 7, 13, 150])
@pytest.mark.parametrize(
    ("depth", "columns"), [(64, 96), (65, 97), (127, 112), (80, 113), (193, 128), (2051, 335)]
)
def test_every_tile_is_about_as_accurate_as_a_plain_sum(both, rows, depth, columns):
    a, b = noise(rows, depth), noise(depth, columns, seed=1)
    paired, plain = both(*product(a, b))
    assert (paired != plain).mean() > 0.3
    assert error(paired, a, b) < 2 * error(plain, a, b)


def with_outliers(x):
    return spoiled(x, *[100, -100] * (x.size // 4000))


@pytest.mark.parametrize(
    "change",
    [
        lambda a, b: (a * powers(len(a), 12, 0)[:, None], b),
        lambda a, b: (a, b * powers(b.shape[1], 6, 0)),
        lambda a, b: (a / powers(len(b), 1.5, 0), b * powers(len(b), 1.5, 0)[:, None]),
        lambda a, b: (a * powers(len(b), 6, 0), b),
        lambda a, b: (np.maximum(a, 0), b),
        lambda a, b: (a + 100, b),
        lambda a, b: (a + 100, b + 100),
        lambda a, b: (with_outliers(a), with_outliers(b)),
    ],
    ids=["rows", "columns", "depth", "features", "relu", "offset", "offsets", "outliers"],
)
def test_uneven_magnitudes_cost_little_accuracy(both, change):
    a, b = change(noise(60, 768), noise(768, 144, seed=1))
    paired, plain = both(*product(a, b))
    assert (paired != plain).any()
    assert error(paired, a, b) < 4 * error(plain, a, b)


@pytest.mark.parametrize("size", [1e2, 1e3, 1e4, 1e6, 1.7e9])
@pytest.mark.parametrize("features", [1, 2, 5])
def test_large_features_do_not_leak_through_weights_that_are_nearly_zero(both, size, features):
    a, b = noise(64, 768), noise(768, 768, seed=1)
    a[::3, :features], b[:features, :5] = size, 1e-12
    paired, plain = both(*product(a, b))
    assert (paired != plain)[1::3].any()
    a, b = a.astype(np.float64), b.astype(np.float64)
    errors = np.abs(np.stack([paired, plain]) - a @ b) / (np.abs(a) @ np.abs(b))
    assert errors[0].max() < 4 * errors[1].max()


@pytest.mark.parametrize("columns", [96, 101, 113, 130])
def test_a_one_hot_row_picks_its_weights_exactly(both, columns):
    table, dense = noise(128, columns), noise(20, 128, seed=1)
    rows = np.vstack([np.eye(128, dtype=np.float32), dense])
    order = np.random.default_rng(0).permutation(len(rows))
    paired, plain = both(*product(rows[order], table))
    assert (paired != plain).any()
    np.testing.assert_equal(paired[np.argsort(order)][:128], table)


def test_filters_over_one_channel_take_the_plain_sums(both):
    def frames(x):
        return ops.conv(x, weights(128, 1, 255), strides=[64])

    np.testing.assert_equal(*both(*Sample("", frames, noise(1, 1, 4000)).graph()))


@pytest.mark.parametrize(
    "change",
    [
        lambda row: spoiled(row, np.inf),
        lambda row: spoiled(row, np.inf, -np.inf),
        lambda row: spoiled(row, np.nan),
        lambda row: spoiled(row, np.finfo(np.float32).max),
        lambda row: row * np.float32(1e25),
        lambda row: row * np.float32(1e-25),
        lambda row: row * np.float32(1e-42),
        lambda row: row * 0,
    ],
    ids=["inf", "both infs", "nan", "greatest", "huge", "tiny", "subnormal", "zero"],
)
def test_an_extreme_row_gets_the_plain_sums_and_touches_no_other(both, change):
    a, b = noise(30, 131), noise(131, 101, seed=1)
    b[7], b[:, 3] = 0, 0
    before, _ = both(*product(a, b))
    a[11] = change(a[11])
    paired, plain = both(*product(a, b))
    np.testing.assert_equal(paired[11], plain[11])
    np.testing.assert_equal(np.delete(paired, 11, 0), np.delete(before, 11, 0))


def test_rows_and_columns_of_zeros_shut_their_inputs_out(both):
    a, b = noise(30, 128), noise(128, 96, seed=1)
    b[5], b[:, 17] = 0, 0
    before, plain = both(*product(a, b))
    a[:, 5], a[2, 5] = 1e30, np.inf
    after, _ = both(*product(a, b))
    assert (before != plain).any()
    assert not before[:, 17].any()
    assert np.isnan(after[2]).all()
    np.testing.assert_equal(np.delete(after, 2, 0), np.delete(before, 2, 0))


def blur(b):
    distances = np.subtract.outer(*map(np.arange, b.shape))
    return np.exp(-np.abs(distances) / 3).astype(np.float32)


def with_neighbours(b):
    b[10:12, 40] = 1000
    return b


def with_a_faded_block(b):
    b[:8, :8] *= 1e-5
    return b


def with_twins(b):
    b[:, 40] = -b[:, 0]
    return b


@pytest.mark.parametrize(
    "change",
    [
        with_a_faded_block,
        with_twins,
        np.triu,
        blur,
        with_neighbours,
        lambda b: b * (1 - np.eye(len(b), dtype=np.float32)),
        lambda b: np.rint(b * 1e6),
        lambda b: spoiled(b, np.inf),
        lambda b: spoiled(b, np.nan),
        lambda b: spoiled(b * 1000, 1e-44),
        lambda b: b * np.float32(1e30),
        lambda b: b * np.float32(1e-41),
    ],
    ids=[
        "faded",
        "twins",
        "mask",
        "blur",
        "pair",
        "hollow",
        "whole",
        "inf",
        "nan",
        "lost",
        "huge",
        "subnormal",
    ],
)
def test_weights_that_are_not_dense_and_even_are_left_to_the_plain_sums(both, change):
    def build(x):
        refused = ops.matmul(x, ops.constant(change(noise(128, 128))))
        return ops.concat([refused, ops.matmul(x, weights(128, 96))], 1)

    paired, plain = both(*Sample("", build, noise(30, 128, seed=1)).graph())
    np.testing.assert_equal(paired[:, :128], plain[:, :128])
    assert (paired[:, 128:] != plain[:, 128:]).any()
    assert_close(paired[:, 128:], plain[:, 128:])


def test_lower_levels_take_the_plain_sums(compiled):
    graph, feeds = product(noise(30, 128), noise(128, 96, seed=1))
    results = [compiled(graph, pairs=pairs, opt_level=1).run(feeds) for pairs in (True, False)]
    np.testing.assert_equal(*results)


@pytest.mark.parametrize(("depth", "columns"), [(64, 96), (95, 97), (97, 145)])
def test_a_pickled_model_has_every_bit_of_its_weights(compiled, depth, columns):
    b = noise(depth, columns) * powers(columns, 5, 0)
    b[3], b[:, 5] = -0.0, -0.0
    graph, feeds = product(noise(9, depth), b)
    model = compiled(graph)
    assert (model.run(feeds)["y0"] != compiled(graph, pairs=False).run(feeds)["y0"]).any()
    state = pickle.dumps(model)
    assert b.tobytes() in state


def residual(x, **options):
    shape = (100, x.shape[1], *options.pop("window", (1, 1)))
    y = ops.conv(x, weights(*shape), weights(100), **options)
    return ops.relu(ops.conv(x, weights(*shape, seed=2), **options) + y)


def inverted_residual(x):
    wide = ops.relu(ops.conv(x, weights(150, 64, 1, 1), weights(150)))
    filtered = ops.conv(wide, weights(150, 1, 3, 3), groups=150, padding=([1, 1], [1, 1]))
    return ops.conv(ops.relu(filtered), weights(97, 150, 1, 1))


def concatenated(x):
    return ops.concat([ops.conv(x, weights(n, 64, 1, 1), weights(n)) for n in (99, 96)], 1)


STRIDED = {"strides": [2, 2], "padding": ([2, 1], [1, 3]), "window": (3, 5)}


@pytest.mark.parametrize("spoilers", [(), (np.inf, np.nan, -np.inf)], ids=["finite", "spoiled"])
@pytest.mark.parametrize(
    ("build", "shape"),
    [
        (residual, (1, 67, 9, 11)),
        (residual, (2, 64, 53, 51)),
        (lambda x: ops.tanh(residual(x, **STRIDED)), (2, 7, 15, 13)),
        (lambda x: residual(x, **STRIDED), (1, 75, 15, 13)),
        (lambda x: residual(x, padding=([1, 0], [2, 1])), (2, 64, 53, 51)),
        (inverted_residual, (2, 64, 45, 37)),
        (concatenated, (2, 64, 53, 51)),
    ],
    ids=["pointwise", "streamed", "few channels", "two passes", "padded", "bands", "concatenated"],
)
def test_convolutions_with_each_epilogue(both, build, shape, spoilers):
    graph, feeds = Sample("", build, spoiled(noise(*shape), *spoilers)).graph()
    paired, plain = both(graph, feeds)
    assert not np.array_equal(paired, plain, equal_nan=True)
    assert_close([paired], list(evaluate(graph, feeds).values()))
