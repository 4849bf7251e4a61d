"""Each quick method against float64, on data and weights that are drawn to be awkward.

An output's error is measured in units of u * sum(|x| * |w|), over the terms of that output alone.
"""

import numpy as np
import pytest

import ferrule
from ferrule import ops
from runtime.methods import GUARDED, PAIRED, allow, methods, quick_and_plain
from samples.sample import Sample

U = 2.0**-24
BOUND = 32  # which docs/limits.md states

# The window, and the image's channels and sizes. Each is large enough for its method to be chosen.
SHAPES = {
    "3x3": ((3, 3), 48, (22, 25)),
    "5x5": ((5, 5), 32, (20, 23)),
    "3": ((3,), 160, (301,)),
    "5": ((5,), 96, (301,)),
    "7": ((7,), 64, (301,)),
    **dict.fromkeys(PAIRED, ((1,), 200, (90,))),
    "f32_bf16x3": ((1,), 736, (256,)),
}


@pytest.fixture(params=SHAPES)
def layer(request, monkeypatch):
    """The method, and the shapes of an image and of weights."""
    window, channels, sizes = SHAPES[request.param]
    if request.param in GUARDED:
        allow(request.param, monkeypatch)
    else:
        monkeypatch.setenv("FERRULE_ISA", "avx512")
    filters = {"f32_bf16x3": 512, "f32_paired_avx2": 336}.get(request.param, 128)
    method = request.param if request.param in GUARDED else "winograd"
    return method, (1, channels, *sizes), (filters, channels, *window)


def convolution(x, w):
    w, x = w.astype(np.float32), x.astype(np.float32)
    return Sample("", lambda x: ops.conv(x, ops.constant(w)), x).graph()


def in_float64(x, w):
    windows = np.lib.stride_tricks.sliding_window_view(x, w.shape[2:], range(2, x.ndim))
    axes = [1, *range(x.ndim, windows.ndim)], range(1, w.ndim)
    return np.moveaxis(np.tensordot(windows, w, axes), -1, 1)


def powers(rng, shape, axes, reach):
    """Factors that vary along some axes, over `reach` decades each way."""
    sizes = [size if axis in axes else 1 for axis, size in enumerate(shape)]
    return 10 ** rng.uniform(-reach, reach, sizes)


def outliers(rng, x):
    chosen = rng.random([size if rng.random() < 0.6 else 1 for size in x.shape])
    return np.where(chosen < rng.choice([0.003, 0.03, 0.3]), x * 10 ** rng.uniform(0, 6), x)


def sentinel(rng, x):
    x[:, : rng.choice([1, 3, x.shape[1]]), ..., x.shape[-1] // 2 :] = -(10 ** rng.uniform(0.5, 9))
    return x


def faint_taps(rng, w):
    chosen = rng.random((1, 1, *w.shape[2:])) < 0.3
    return np.where(chosen, w * rng.choice([0, 1e-6, 1e-2]), w)


INPUTS = [
    lambda rng, x: x,
    lambda rng, x: np.maximum(x - rng.uniform(0, 1.5), 0),
    lambda rng, x: x + 10 ** rng.uniform(0, 4),
    lambda rng, x: x * 10 ** rng.uniform(-22, 22),
    lambda rng, x: x * powers(rng, x.shape, [1], rng.uniform(0, 3)),
    lambda rng, x: x * powers(rng, x.shape, [2, 3], rng.uniform(0, 3)),
    lambda rng, x: rng.standard_t(rng.uniform(1, 4), x.shape),
    outliers,
    sentinel,
]
WEIGHTS = [
    lambda rng, w: w,
    lambda rng, w: w * 10 ** rng.uniform(-8, 8),
    lambda rng, w: np.sign(w) * rng.uniform(0.9, 1.1, w.shape),
    lambda rng, w: w * powers(rng, w.shape, [0], rng.uniform(0, 1.5)),
    lambda rng, w: w * powers(rng, w.shape, [1], rng.uniform(0, 1)),
    lambda rng, w: w * (rng.random(w.shape) > rng.uniform(0, 0.3)),
    lambda rng, w: rng.laplace(size=w.shape),
    faint_taps,
]


def drawn(rng, image, weights):
    x = rng.choice(INPUTS)(rng, rng.standard_normal(image))
    w = rng.choice(WEIGHTS)(rng, rng.standard_normal(weights))
    if rng.random() < 0.4:  # the worst case: some filters are blind to just what is large
        factor, share = 10 ** rng.uniform(0.3, 2.5), rng.choice([0.02, 0.1, 0.25])
        along = rng.choice([1, -1]) if weights[-1] > 1 else 1
        chosen = slice(max(1, round(share * weights[1]))) if along == 1 else slice(0, None, 8)
        np.moveaxis(x, along, 0)[chosen] *= factor
        np.moveaxis(w[::2], along, 0)[chosen] /= factor**2
    return x.astype(np.float32), w.astype(np.float32)


def test_every_output_is_within_the_bound(layer):
    method, *shapes = layer
    ran, cases = 0, 12 if method == "f32_bf16x3" else 60
    for seed in range(cases):
        x, w = drawn(np.random.default_rng(seed), *shapes)
        graph, feeds = convolution(x, w)
        model = ferrule.compile(graph)
        quick, plain = (m.run(feeds)["y0"] for m in (model, ferrule.compile(graph, opt_level=1)))
        x, w = x.astype(float), w.astype(float)
        exact, unit = in_float64(x, w), U * in_float64(abs(x), abs(w))
        # Where one term outweighs the rest, even a plain sum can pass the bound.
        assert (abs(quick - exact) <= np.maximum(BOUND * unit, 2 * abs(plain - exact))).all(), seed
        ran += methods(model) == [method] and (quick != plain).any()
    assert ran >= cases // 3


@pytest.mark.parametrize("method", PAIRED)
@pytest.mark.parametrize("period", [6, 8])
@pytest.mark.parametrize("side", ["inputs", "inputs_that_turn", "weights"])
def test_numbers_that_repeat_as_the_pairs_do_are_within_the_bound(
    method, period, side, monkeypatch
):
    allow(method, monkeypatch)
    rng, places = np.random.default_rng(0), np.arange(768)
    if side == "inputs_that_turn":  # so that the surplus is large only halfway
        places += (places >= 384) * period // 2
    pattern = np.where(places % period < 2, 10, 1)[:, None]
    x = rng.standard_normal((1, 768, 200))
    w = rng.standard_normal((384, 768, 1)) * 2 ** rng.uniform(-1.5, 1.5, (384, 1, 1))
    if side == "weights":
        w = w.std(1, keepdims=True) * rng.uniform(0.5, 1, w.shape) * pattern
    else:
        x = rng.uniform(0.5, 1, x.shape) * pattern
    graph, feeds = convolution(x, w)
    x, w = (item.astype(np.float32).astype(float) for item in (x, w))
    error = abs(ferrule.compile(graph).run(feeds)["y0"] - in_float64(x, w))
    assert (error <= BOUND / 2 * U * in_float64(abs(x), abs(w))).all()


@pytest.mark.parametrize("sentinel", [3, -9999, 1e9, np.inf, np.nan])
def test_an_output_depends_on_its_own_inputs_alone(layer, sentinel):
    method, image, weights = layer
    rng = np.random.default_rng(0)
    x, w = rng.standard_normal(image), rng.standard_normal(weights)
    before, plain = quick_and_plain(*convolution(x, w), method, threads=[])
    assert (before != plain).mean() > 0.5
    for edge in image[-1] // 2 + 1, image[-1] // 2:
        x[..., edge:], clean = sentinel, edge - weights[-1] + 1
        after, plain = quick_and_plain(*convolution(x, w), method, threads=[3])
        np.testing.assert_equal(after[..., :clean], before[..., :clean])
        np.testing.assert_equal(np.isfinite(after), np.isfinite(plain))


@pytest.mark.parametrize(
    ("inputs", "filters"),
    [
        (lambda rng, s: rng.integers(0, 16, s), lambda rng, s: rng.integers(-900, 900, s) / 64),
        (
            lambda rng, s: rng.integers(0, 2, s),
            lambda rng, s: rng.integers(-9000, 9000, s) * 2.0**-20,
        ),
    ],
    ids=["pixels", "masks"],
)
def test_a_sum_that_is_exact_stays_exact(layer, inputs, filters):
    method, image, weights = layer
    rng = np.random.default_rng(0)
    x, w = inputs(rng, image).astype(float), filters(rng, weights).astype(float)
    quick, plain = quick_and_plain(*convolution(x, w), method, threads=[])
    np.testing.assert_equal([quick, plain], [in_float64(x, w)] * 2)


def differences(rng, shape):
    """Signs in opposite pairs along the channels."""
    w = rng.choice([-1, 1], shape)
    w[:, 1::2] = -w[:, ::2]
    return w


@pytest.mark.parametrize(
    ("inputs", "filters"),
    [
        (lambda rng, s: rng.integers(0, 256, s), lambda rng, s: rng.integers(-40, 40, s) / 64),
        (lambda rng, s: rng.integers(-9000, 9000, s) / 8, lambda rng, s: rng.choice([-1, 1], s)),
        (lambda rng, s: rng.integers(10**7, 10**7 + 1000, s), differences),
    ],
    ids=["pixels", "signs", "differences"],
)
def test_weights_of_few_digits_get_exact_plain_sums(layer, inputs, filters):
    _, image, weights = layer
    rng = np.random.default_rng(0)
    x, w = inputs(rng, image).astype(float), filters(rng, weights).astype(float)
    quick, _ = quick_and_plain(*convolution(x, w), None, threads=[])
    np.testing.assert_equal(quick, in_float64(x, w))


def test_subnormal_weights_get_plain_sums(layer):
    _, image, weights = layer
    rng = np.random.default_rng(0)
    x, w = rng.standard_normal(image) * 1e12, rng.standard_normal(weights) * 1e-42
    np.testing.assert_equal(*quick_and_plain(*convolution(x, w), None, threads=[]))


@pytest.mark.parametrize(
    ("method", "weights"),
    [*((name, (384, 128, 1, 1)) for name in PAIRED), ("winograd", (64, 24, 3, 3))],
)
def test_a_lone_input_picks_out_weights_that_are_all_alike_in_size(method, weights, monkeypatch):
    if method in GUARDED:
        allow(method, monkeypatch)
    x = np.zeros((1, weights[1], 40, 40))
    x[0, 5, 2::5, 2::5] = 1
    w = np.random.default_rng(0).uniform(0.5, 1.5, weights).astype(np.float32)
    quick, _ = quick_and_plain(*convolution(x, w), method, threads=[])
    np.testing.assert_equal(quick, in_float64(x, w))


def test_an_impulse_gives_the_weights_and_zeros_give_zero(layer):
    method, image, weights = layer
    x, w = np.zeros(image), np.random.default_rng(0).standard_normal(weights).astype(np.float32)
    x[(0, 5, *[9] * (len(image) - 2))] = 1
    quick, _ = quick_and_plain(*convolution(x, w), method, threads=[])
    np.testing.assert_equal(quick, in_float64(x, w))


@pytest.mark.parametrize("groups", [1, 2, 16])
@pytest.mark.usefixtures("isa")
def test_a_large_bias_does_not_swallow_the_terms(groups):
    def build(x):
        ones = ops.constant(np.ones((16, 16 // groups, 2, 2), np.float32))
        return ops.conv(x, ones, ops.constant(np.full(16, 2**25, np.float32)), groups=groups)

    graph, feeds = Sample("", build, np.ones((1, 16, 3, 12), np.float32)).graph()
    assert (ferrule.compile(graph).run(feeds)["y0"] == 2**25 + 64 // groups).all()
