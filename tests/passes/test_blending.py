import pytest

from ferrule import ops
from passes.support import weights


def upsampled(x, size=9, filters=2, window=1, channels_last=False, **options):
    axes = (1, 2) if channels_last else (2, 3)
    y = ops.resize(x, dict.fromkeys(axes, size), ops.Resampling("linear"))
    y = ops.move_axis(y, -1, 1) if channels_last else y
    return ops.conv(y, weights(filters, 4, window, window), **options)


def test_a_pointwise_convolution_goes_before_an_enlargement(optimized):
    assert optimized(upsampled, ["b", 4, 4, 4]) == ["conv", "blend", "blend"]
    names = optimized(lambda x: upsampled(x, channels_last=True), ["b", 4, 4, 4])
    assert names == ["transpose", "conv", "blend", "blend"]


@pytest.mark.parametrize(
    "change",
    [
        {"size": 3},
        {"filters": 5},
        {"window": 2},
        {"strides": [1, 2]},
        {"padding": ([0, 1], [0, 0])},
    ],
)
def test_any_other_stays_after_it(optimized, change):
    assert optimized(lambda x: upsampled(x, **change), ["b", 4, 4, 4]) == ["blend", "blend", "conv"]
