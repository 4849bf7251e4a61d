"""The Fourier kernel against NumPy's transform, for every kind of length."""

import numpy as np
import pytest

import ferrule
from ferrule import ops
from samples.sample import Fixed, Sample, noise

pytestmark = pytest.mark.usefixtures("isa")

LENGTHS = [*range(1, 34), 49, 67, 71, 142, 400, 512, 1009, 2310, 67 * 67]


def transformer(x, axis, **options):
    def build(x, length):
        return ops.fourier(x, axis, ops.to_dim(length), **options)

    return ferrule.compile(Sample("", build, Fixed(x), np.int64(0)).graph()[0])


@pytest.mark.parametrize("shape", [(1, 450, 1), (3, 450, 3)], ids=str)
@pytest.mark.parametrize(
    ("parts", "options", "function"),
    [
        (2, {}, np.fft.fft),
        (1, {}, np.fft.fft),
        (2, {"inverse": True}, np.fft.ifft),
        (1, {"onesided": True}, np.fft.rfft),
        (2, {"inverse": True, "onesided": True}, np.fft.irfft),
    ],
)
def test_every_kind_of_length(shape, parts, options, function):
    x = noise(*shape, parts, dtype="float64")
    model, signal = (
        transformer(x, 1, **options),
        x[..., 0] + 1j * x[..., 1] if parts == 2 else x[..., 0],
    )
    for length in LENGTHS:
        result, expected = model(x, np.int64(length)), function(signal, length, 1)
        actual = result @ np.array([1, 1j])[: result.shape[-1]]
        np.testing.assert_allclose(actual, expected, 0, 4e-15 * np.abs(expected).max())


def test_a_nan_stays_in_its_own_signal():
    x = noise(9, 20, 1)
    x[5, 3] = np.nan
    result = transformer(x, 1, onesided=True)(x, np.int64(20))
    assert np.isnan(result).any((1, 2)).tolist() == [row == 5 for row in range(9)]
