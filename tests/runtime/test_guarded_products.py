"""Paired products and bf16x3, at each size of tile and with each kind of epilogue."""

import pickle

import numpy as np
import pytest

import ferrule
from ferrule import ops
from ferrule.ir import evaluate
from runtime.methods import GUARDED, PAIRED, allow, quick_and_plain
from samples.sample import Sample, assert_close, noise, spoiled, weights


@pytest.fixture(params=GUARDED)
def method(request, monkeypatch):
    allow(request.param, monkeypatch)
    return request.param


@pytest.fixture(params=PAIRED)
def pairing(request, monkeypatch):
    allow(request.param, monkeypatch)
    return request.param


def product(a, b):
    """A graph with a free number of rows, and its feeds."""
    return Sample("", lambda x: ops.matmul(x, ops.constant(b)), a).graph(free=True)


def error(result, a, b):
    """The root mean square, each against the length of its own vector of terms."""
    a, b = a.astype(np.float64), b.astype(np.float64)
    return np.sqrt(np.mean((result - a @ b) ** 2 / (a**2 @ b**2)))


@pytest.mark.parametrize("admitted", [1, 2, 3, 4, 5, 6, 7, 13, 149])
@pytest.mark.parametrize(
    ("depth", "columns"), [(144, 384), (145, 385), (191, 400), (122, 401), (193, 416), (2051, 335)]
)
def test_every_paired_tile_is_about_as_accurate_as_a_plain_sum(pairing, admitted, depth, columns):
    a, b = noise(150, depth), noise(depth, columns, seed=1)
    quick, others = np.split(np.random.default_rng(0).permutation(150), [admitted])
    a[others] *= 1e-30
    paired, plain = quick_and_plain(*product(a, b), pairing)
    np.testing.assert_equal(paired[others], plain[others])
    assert (paired != plain)[quick].mean() > 0.3
    assert error(paired[quick], a[quick], b) < 2 * error(plain[quick], a[quick], b)


@pytest.mark.parametrize(
    ("rows", "depth", "columns"), [(251, 759, 497), (123, 1501, 753), (533, 603, 521)], ids=str
)
def test_bf16x3_is_as_accurate_as_a_plain_sum(monkeypatch, rows, depth, columns):
    allow("f32_bf16x3", monkeypatch)
    a, b = noise(rows, depth), noise(depth, columns, seed=1)
    tiles, plain = quick_and_plain(*product(a, b), "f32_bf16x3", threads=[3])
    assert (tiles != plain).mean() > 0.5
    assert error(tiles, a, b) < 3 * error(plain, a, b)


def test_bf16x3_gives_a_single_term_within_two_roundings_and_without_bias(monkeypatch):
    allow("f32_bf16x3", monkeypatch)
    a, scales = np.abs(noise(128, 768)), np.abs(noise(768, seed=1))
    tiles, plain = quick_and_plain(*product(a, np.diag(scales)), "f32_bf16x3", threads=[])
    errors = tiles / (a.astype(np.float64) * scales) - 1
    assert (tiles != plain).any()
    assert np.abs(errors).max() < 2**-22
    assert abs(errors.mean()) < 2**-28


@pytest.mark.parametrize(
    "change",
    [
        lambda row: spoiled(row, np.inf),
        lambda row: spoiled(row, np.inf, -np.inf),
        lambda row: spoiled(row, np.nan),
        lambda row: spoiled(row, np.finfo(np.float32).max),
        lambda row: row * np.float32(1e30),
        lambda row: row * np.float32(1e-30),
        lambda row: row * np.float32(1e-42),
        lambda row: row * 0,
    ],
    ids=["inf", "both infs", "nan", "greatest", "huge", "tiny", "subnormal", "zero"],
)
def test_an_extreme_row_gets_the_plain_sums_and_touches_no_other(method, change):
    a, b = noise(128, 759), noise(759, 505, seed=1)
    before, _ = quick_and_plain(*product(a, b), method, threads=[])
    a[11] = change(a[11])
    quick, plain = quick_and_plain(*product(a, b), method, threads=[])
    assert (quick != plain)[12].any()
    np.testing.assert_equal(quick[11], plain[11])
    np.testing.assert_equal(np.delete(quick, 11, 0), np.delete(before, 11, 0))


def test_equal_columns_tie(method):
    b = noise(768, 505, seed=1)
    b[:, [17, 40, 300, 504]] = b[:, :1]
    if method == "f32_paired_avx2":  # whose rounding depends on a column's place
        method = None
    quick, plain = quick_and_plain(*product(noise(128, 768), b), method, threads=[])
    assert (quick != plain).any() == (method is not None)
    assert (quick[:, [17, 40, 300, 504]] == quick[:, :1]).all()


@pytest.mark.parametrize(
    "sizes", [[1e3], [1e9, -300, 50], [200] * 8], ids=["one", "three", "eight"]
)
def test_a_row_with_a_few_outliers_is_paired_without_them(pairing, sizes):
    a, b = noise(101, 761), noise(761, 333, seed=1)
    places = [760, 0, 1, 2, 77, 400, 401, 755][: len(sizes)]
    a[::2, places] = sizes
    b[places, ::2] = 0  # so that the other terms show
    paired, plain = quick_and_plain(*product(a, b), pairing)
    assert (paired != plain)[:, ::2].mean(1).min() > 0.3
    assert error(paired, a, b) < 2 * error(plain, a, b)


def test_a_row_with_many_outliers_gets_the_plain_sums(pairing):
    a, b = noise(101, 761), noise(761, 333, seed=1)
    a[::2, ::80] = 1e3
    paired, plain = quick_and_plain(*product(a, b), pairing)
    np.testing.assert_equal(paired[::2], plain[::2])


@pytest.mark.parametrize(("low", "high"), [(-1, 1), (-25, 6), (-30, -20)])
def test_columns_of_any_sizes_are_paired_as_accurately(pairing, low, high):
    a, b = noise(120, 901), noise(901, 333, seed=1)
    a[3, 7], a[4] = 1e4, 1e-30  # an outlier, and a row for the plain weights
    b *= 10 ** np.random.default_rng(0).uniform(low, high, 333).astype(np.float32)
    paired, plain = quick_and_plain(*product(a, b), pairing)
    assert (paired != plain).mean(0).min() > 0.3
    np.testing.assert_equal(paired[4], plain[4])
    a, paired, plain = (np.delete(x, 4, 0) for x in (a, paired, plain))
    assert error(paired, a, b) < 2 * error(plain, a, b)


def blur(b):
    distances = np.subtract.outer(*map(np.arange, b.shape))
    return np.exp(-np.abs(distances) / 3).astype(np.float32)


@pytest.mark.parametrize(
    "change",
    [
        np.triu,
        blur,
        lambda b: b * (np.arange(b.shape[1]) != 7),
        lambda b: spoiled(b, np.inf),
        lambda b: spoiled(b, np.nan),
        lambda b: b * np.float32(1e30),
        lambda b: b * np.float32(1e-41),
    ],
    ids=["mask", "blur", "zero column", "inf", "nan", "huge", "subnormal"],
)
@pytest.mark.usefixtures("pairing")
def test_weights_that_no_input_suits_are_not_paired(change):
    np.testing.assert_equal(
        *quick_and_plain(*product(noise(60, 384), change(noise(384, 384))), None)
    )


@pytest.mark.parametrize(("depth", "columns"), [(64, 96), (95, 97), (97, 145)])
@pytest.mark.usefixtures("method")
def test_a_pickled_model_has_every_bit_of_its_weights(depth, columns):
    b = noise(depth, columns)
    b[3] = -0.0
    assert b.tobytes() in pickle.dumps(ferrule.compile(product(noise(9, depth), b)[0]))


def residual(x, filters, window=(1, 1), **options):
    shape = (filters, x.shape[1], *window)
    y = ops.conv(x, weights(*shape), weights(filters), **options)
    return ops.relu(ops.conv(x, weights(*shape, seed=2), **options) + y)


def concatenated(x):
    return ops.concat([ops.conv(x, weights(n, 192, 1, 1), weights(n)) for n in (391, 384)], 1)


# With more padding the plain microkernel, which skips it, would be the quicker.
STRIDED = {"strides": [2, 2], "padding": ([1, 0], [0, 1]), "window": (3, 5)}
LAYERS = {
    "pointwise": (lambda x: residual(x, 392), (1, 197, 9, 11)),
    "few channels": (lambda x: ops.tanh(residual(x, 1012, **STRIDED)), (2, 23, 35, 33)),
    "two passes": (lambda x: residual(x, 1012, **STRIDED), (1, 75, 35, 33)),
    "padded": (lambda x: residual(x, 584, padding=([1, 0], [0, 1])), (1, 288, 33, 31)),
    "concatenated": (concatenated, (2, 192, 23, 21)),
}


@pytest.mark.parametrize("spoilers", [(), (np.inf, np.nan, -np.inf)], ids=["finite", "spoiled"])
@pytest.mark.parametrize(
    ("method", "build", "shape"),
    [
        *(
            pytest.param(name, *case, id=f"{label}-{name}")
            for name in PAIRED
            for label, case in LAYERS.items()
        ),
        pytest.param(
            "f32_bf16x3",
            lambda x: ops.tanh(residual(x, 1529, **STRIDED)),
            (1, 49, 33, 35),
            id="tiles",
        ),
    ],
    indirect=["method"],
)
def test_convolutions_with_each_epilogue(method, build, shape, spoilers):
    graph, feeds = Sample("", build, spoiled(noise(*shape), *spoilers)).graph()
    quick, plain = quick_and_plain(graph, feeds, method, threads=[3])
    assert not np.array_equal(quick, plain, equal_nan=True)
    assert_close([quick], list(evaluate(graph, feeds).values()), atol=2e-5)


@pytest.mark.usefixtures("pairing")
def test_a_layer_that_runs_depth_first_is_paired_too():
    def build(x):
        wide = ops.conv(x, weights(392, 192, 1, 1), weights(392))
        return ops.conv(wide, weights(392, 1, 3, 3), groups=392, padding=([1, 1], [1, 1]))

    graph, feeds = Sample("", build, noise(2, 192, 45, 37)).graph()
    quick, plain = quick_and_plain(graph, feeds, "depth_first")
    assert (quick != plain).mean() > 0.3
    assert_close([quick], list(evaluate(graph, feeds).values()))
