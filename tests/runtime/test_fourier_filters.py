"""Convolutions whose filters are those of a Fourier transform."""

import numpy as np
import pytest

import ferrule
from ferrule import ops
from ferrule.ir import evaluate
from ferrule.runtime.model import program_of
from samples.sample import Sample, assert_close, noise, spoiled, weights

pytestmark = pytest.mark.usefixtures("isa")

U = 2.0**-24


def hann(taps):
    return np.hanning(taps + 1)[:-1]


def filters(window, length=None, parts=(np.cos, np.sin), sign=-1, bins=None):
    length = length or len(window)
    angles = np.outer(np.arange(bins or length // 2 + 1), np.arange(len(window))) * 2 * np.pi
    bank = [part(sign * angles / length) * window for part in parts]
    return np.concatenate(bank).astype(np.float32)[:, None]


def run(build, x, transforms=1):
    """Its results, which are the same on any number of threads, and those of the reference."""
    graph, feeds = Sample("", build, x).graph()
    one, three = (ferrule.compile(graph, threads=threads) for threads in (1, 3))
    labels = [getattr(site, "label", "") for site in program_of(one).sites]
    assert labels.count("fourier_filters") == transforms
    results = list(one.run(feeds).values())
    np.testing.assert_equal(list(three.run(feeds).values()), results)
    return results, list(evaluate(graph, feeds).values())


def spectra(w, x, stride=77, transforms=1):
    results, _ = run(lambda x: ops.conv(x, ops.constant(w), strides=[stride]), x, transforms)
    return results[0]


def assert_within_bound(result, w, x, stride=77):
    frames = np.lib.stride_tricks.sliding_window_view(x[:, 0], w.shape[-1], -1)[:, ::stride]
    w, frames = w[:, 0].astype(float), frames.astype(float).swapaxes(1, 2)
    assert (abs(result - w @ frames) <= 25 * U * (abs(w) @ abs(frames))).all()


BANKS = {
    "both parts": lambda: filters(hann(256)),
    "the other sign": lambda: filters(np.hamming(256) / 3, sign=1),
    "sines first": lambda: filters(hann(256), parts=[lambda x: np.sin(x) * 0.75, np.cos]),
    "cosines": lambda: filters(hann(512), parts=[np.cos]),
    "sines": lambda: filters(hann(512), parts=[np.sin]),
    "a short window": lambda: filters(hann(400), 512),
    "a padded window": lambda: filters(np.pad(hann(400), 56)),
    "no window": lambda: filters(np.ones(300)),
    "an odd length": lambda: filters(hann(405)),
    "no last bin": lambda: filters(hann(320), bins=160),
    "every bin": lambda: filters(hann(240), bins=240),
}
TIME = np.arange(1500)
SIGNALS = [
    noise(1500),
    noise(1500) * 1e30,
    noise(1500) * 1e-25 + 1e-22,
    noise(1500) * 10 ** (noise(1500, seed=1) * 3),
    np.sin(TIME * 0.3),
    np.array([0, 1, 0, -1])[TIME % 4] + 1e-6 * noise(1500),  # which some filters are blind to
    (TIME % 64 == 0) * 1e6 + noise(1500),
    TIME > 700,
    TIME * 0,
]


@pytest.mark.parametrize("bank", BANKS)
def test_every_output_is_within_the_bound_of_its_own_terms(bank):
    w, x = BANKS[bank](), np.array(SIGNALS, np.float32)[:, None]
    assert_within_bound(spectra(w, x), w, x)


def test_an_impulse_gives_the_weights_exactly():
    w, x = filters(hann(256)), np.zeros((1, 1, 511), np.float32)
    x[..., 255] = 1
    np.testing.assert_equal(spectra(w, x, stride=1)[0], w[:, 0, ::-1])


@pytest.mark.parametrize("special", [np.nan, np.inf, 1e38])
def test_a_special_value_reaches_only_its_own_frames(special):
    w, x = filters(np.pad(hann(400), 56)), noise(2, 1, 2048)
    clean = spectra(w, x, stride=512)
    x[1, 0, 512 + 3], x[1, 0, 1024 + 256] = special, special  # under a weight of 0, and of 1
    (result,), (expected,) = run(lambda x: ops.conv(x, ops.constant(w), strides=[512]), x)
    np.testing.assert_equal(result[0], clean[0])
    np.testing.assert_equal(result[1, :, ::3], clean[1, :, ::3])
    np.testing.assert_equal(np.isnan(result), np.isnan(expected))
    np.testing.assert_equal(np.isinf(result), np.isinf(expected))


def nudged(w):
    w[131, 0, 77] *= 1 + 2**-17
    return w


@pytest.mark.parametrize(
    "change",
    [nudged, lambda w: np.roll(w, 1, 0), lambda w: np.roll(w, 1, -1), lambda w: spoiled(w, np.inf)],
    ids=["nudged", "reordered", "shifted", "infinite"],
)
def test_other_filters_are_multiplied_out(change):
    spectra(change(filters(hann(256))), noise(1, 1, 600), transforms=0)


def test_the_two_parts_share_one_transform_though_each_has_its_own_convolution():
    def build(x):
        options = {"strides": [160], "padding": ([256], [3])}
        real, imaginary = (
            ops.conv(x, ops.constant(filters(hann(512), parts=[part])), **options)
            for part in (np.cos, np.sin)
        )
        return ops.move_axis(real, 1, 2) * 2, ops.move_axis(imaginary, 1, 2)

    assert_close(*run(build, noise(3, 1, 1000)), atol=2e-5)


@pytest.mark.parametrize("axis", [2, 3])
def test_a_signal_may_be_stored_as_an_image_and_have_an_epilogue(axis):
    def build(x):
        w = ops.constant(np.expand_dims(filters(hann(256)), 5 - axis))
        return ops.relu(ops.conv(x, w, weights(258), strides=[50, 50]))

    assert_close(*run(build, np.expand_dims(noise(2, 1, 700), 5 - axis)), atol=2e-5)


def test_exact_sums_stay_exact_even_where_they_are_0():
    angles = 2 * np.pi * np.outer(np.arange(181), np.arange(360)) / 360
    filters = np.concatenate([np.cos(angles), -np.sin(angles)]).round(12).astype(np.float32)
    x = np.random.default_rng(0).integers(-3, 4, (1, 1, 1500)).astype(np.float32)
    graph, feeds = Sample("", lambda x: ops.conv(x, ops.constant(filters[:, None])), x).graph()
    model, short = ferrule.compile(graph), (filters % 0.5 == 0).all(1)
    assert program_of(model).sites[0].label == "fourier_filters"
    expected = filters[short] @ np.lib.stride_tricks.sliding_window_view(x[0, 0], 360).T
    np.testing.assert_array_equal(model.run(feeds)["y0"][0, short], expected)
