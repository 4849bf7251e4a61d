import itertools

import pytest

from ferrule import ops
from passes.support import weights


@pytest.mark.parametrize(("stride", "dilation"), [(1, 1), (2, 1), (3, 2)])
def test_every_crop_of_a_small_convolution_keeps_its_values(optimized, stride, dilation):
    options = {"strides": [stride], "dilations": [dilation], "padding": ([7], [6])}
    places = (4 + 13 - 2 * dilation - 1) // stride + 1
    moved = 0
    for start, end in itertools.combinations(range(0, places + 1, 1 + (stride == 1)), 2):

        def cropped(x, start=start, end=end):
            y = ops.conv(x, weights(2, 3, 3), weights(2), **options)
            return ops.narrow(y, 2, start, end - start)

        moved += optimized(cropped, ["b", 3, 4])[-1] == "add"
    assert moved > places


def test_a_causal_convolution_of_any_length_needs_no_crop(optimized):
    def causal(x):
        return ops.narrow(ops.conv(x, weights(2, 3, 4), padding=([3], [3])), 2, 0, x.shape[2])

    assert optimized(causal, ["b", 3, "n"]) == ["conv"]


@pytest.mark.parametrize(("start", "first"), [(1, "slice"), (0, "conv")])
def test_parts_of_the_channels_share_a_crop_only_if_it_is_the_same(optimized, start, first):
    def power(x):
        y = ops.conv(x, weights(4, 1, 3), strides=[2])
        real = ops.narrow(ops.narrow(y, 1, 0, 2), 2, 1, 4)
        return real * ops.narrow(ops.narrow(y, 1, 2, 2), 2, start, 4)

    assert optimized(power, ["b", 1, 11])[0] == first


def test_a_bias_for_each_place_keeps_the_crop_after_it(optimized):
    def cropped(x):
        return ops.narrow(ops.conv(x, weights(2, 3, 3)) + weights(4), 2, 1, 2)

    assert optimized(cropped, ["b", 3, 6]) == ["conv", "add", "slice"]
