"""Convolution's special kernels, at sizes that choose them and at their edges."""

import numpy as np
import pytest

import ferrule
from ferrule import ops
from ferrule.ir import evaluate
from runtime.methods import quick_and_plain
from samples.sample import Sample, assert_close, noise, spoiled, weights

pytestmark = pytest.mark.usefixtures("isa")

# The image, the window, and the options.
WINOGRAD = [
    ((2, 40, 21, 18), (3, 3), {"padding": ([1, 1], [1, 1])}),
    ((1, 70, 17, 19), (3, 3), {"padding": ([2, 0], [0, 3])}),
    ((1, 200, 12, 11), (3, 3), {"padding": "same_upper"}),
    ((1, 48, 25, 27), (3, 3), {"padding": "same_lower", "dilations": [2, 3]}),
    ((1, 33, 15, 16), (5, 5), {"padding": ([2, 2], [2, 2])}),
    ((1, 64, 9, 30), (1, 7), {"strides": [2, 1]}),
    ((1, 64, 30, 9), (7, 1), {"padding": "same_upper", "dilations": [1, 2]}),
    ((2, 101, 1001), (3,), {"padding": ([1], [1])}),
    ((1, 300, 97), (5,), {"padding": ([12], [12]), "dilations": [6]}),
    ((1, 48, 9, 14, 13), (1, 3, 3), {"padding": ([1, 1, 1], [0, 1, 1])}),
]


def check(build, *operands, **options):
    graph, feeds = Sample("", build, *operands).graph(**options)
    results = list(ferrule.compile(graph, threads=1).run(feeds).values())
    assert_close(results, list(evaluate(graph, feeds).values()), atol=2e-5)
    np.testing.assert_equal(list(ferrule.compile(graph).run(feeds).values()), results)
    return results[0]


@pytest.mark.parametrize(("shape", "window", "options"), WINOGRAD, ids=str)
def test_winograd_matches_the_reference_with_each_epilogue(shape, window, options):
    def build(x):
        y = ops.conv(x, weights(53, shape[1], *window), weights(53), **options)
        other = ops.conv(x, weights(53, shape[1], *window, seed=2), **options)
        return y, ops.tanh(ops.relu(other + weights(1, 53, *[1] * len(window)) + y))

    for x in noise(*shape), spoiled(noise(*shape), np.nan, np.inf, -np.inf):
        graph, feeds = Sample("", build, x).graph()
        quick, plain = quick_and_plain(graph, feeds, "winograd", threads=[3])
        assert (quick != plain)[np.isfinite(plain)].mean() > 0.5
        check(build, x)


@pytest.mark.parametrize("shape", [(2, 40, 21, 18), (1, 40, 1, 1), (3, 40, 1, 7), (1, 40, 300)])
@pytest.mark.parametrize("is_spoiled", [False, True])
def test_parts_that_are_written_in_place_leave_their_neighbours_alone(shape, is_spoiled):
    def layer(x, filters, size, groups=1):
        kernel = weights(filters, x.shape[1] // groups, *[size] * (x.rank - 2))
        return ops.conv(x, kernel, weights(filters), padding="same_upper", groups=groups)

    def build(x):
        single, wide = ops.tanh(layer(x, 1, 1)), ops.relu(layer(x, 53, 3))
        depth_first = layer(layer(layer(x, 72, 1), 72, 3, groups=72), 19, 1)
        parts = [wide, x, layer(x, 40, 5) + ops.relu(layer(x, 40, 1)), depth_first, wide, single]
        parts.append(ops.sigmoid(layer(ops.concat(parts, 1), 34, 3, groups=2)))
        return ops.concat(parts, 1), ops.concat([single, depth_first], 1)

    x = noise(*shape)
    check(build, spoiled(x, np.nan) if is_spoiled else x)


def test_parts_are_joined_across_a_step_that_ends_their_segment():
    def build(x):
        first = ops.conv(x, weights(24, 16, 1, 1))
        other = ops.if_else(ops.mean(x, range(4)) > 0, lambda: [x], lambda: [-x])[0]
        return ops.concat([first, ops.conv(other, weights(20, 16, 1, 1))], 1)

    check(build, noise(2, 16, 5, 7))


@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("width", [3, 5, 7])
@pytest.mark.parametrize(("channels", "length"), [(3, 250), (19, 13), (32, 7), (600, 43)])
def test_depthwise_runs_match_the_reference(channels, length, width, stride):
    def build(x):
        options = {"strides": [2, stride], "dilations": [2, 1], "padding": ([1, width // 2],) * 2}
        y = ops.conv(
            x, weights(channels, 1, 2, width), weights(channels), groups=channels, **options
        )
        return y * ops.sigmoid(y)

    check(build, spoiled(noise(2, channels, 4, length * stride), np.nan, np.inf))


def test_a_convolution_that_counts_is_exact():
    def count(mask):
        return ops.conv(mask, ops.constant(np.ones((48, 40, 3, 3), np.float32)))

    graph, feeds = Sample("", count, (noise(1, 40, 30, 30) > 2.8).astype(np.float32)).graph()
    np.testing.assert_equal(ferrule.compile(graph).run(feeds), evaluate(graph, feeds))


@pytest.mark.parametrize(
    ("groups", "channels", "filters"),
    [(5, 10, 10), (11, 44, 44), (5, 40, 40), (1, 8, 1), (1, 37, 2), (1, 64, 3)],
)
def test_narrow_convolutions_match_the_reference(groups, channels, filters):
    def build(x):
        options = {"strides": [2, 1], "dilations": [1, 2], "padding": ([1, 2], [0, 1])}
        kernel = weights(filters, channels // groups, 3, 2)
        y = ops.conv(x, kernel, weights(filters), groups=groups, **options)
        other = ops.conv(x, weights(*kernel.shape, seed=2), groups=groups, **options)
        return ops.tanh(ops.relu(other + y))

    check(build, spoiled(noise(2, channels, 9, 23), np.nan, np.inf))


@pytest.mark.parametrize("groups", [1, 19])
@pytest.mark.parametrize(
    ("image", "window", "dilations"),
    [((2, 33), (5, 5), (1, 1)), ((9, 45), (3, 5), (4, 2)), ((7, 22), (3, 3), (12, 3)),
     ((16, 16), (3, 3), (12, 24)), ((1, 230), (3, 7), (1, 5))],
    ids=str,
)  # fmt: skip
def test_taps_that_see_only_padding_are_left_out_if_that_changes_nothing(
    image, window, dilations, groups
):
    def build(x):
        options = {"padding": "same_upper", "dilations": dilations, "groups": groups}
        infinite = noise(19, 19 // groups, *window)
        infinite[3, 0, 0, 0] = np.inf
        finite = ops.conv(x, weights(*infinite.shape), weights(19), **options)
        return ops.tanh(finite + x), ops.conv(x, ops.constant(infinite), **options)

    check(build, noise(2, 19, *image))


@pytest.mark.parametrize("rectified", [False, True])
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize(
    ("image", "dilations"), [((11, 13), (7, 9)), ((9, 5), (12, 2)), ((3, 4), (2, 5))], ids=str
)
def test_a_deep_tap_takes_only_the_places_where_it_sees_a_pixel(image, dilations, dtype, rectified):
    def build(x):
        filters = ops.cast(ops.constant(noise(67, 401, 3, 3).astype(dtype) / 8), np.float32)
        x = ops.relu(x - 1) if rectified else x
        return ops.tanh(
            ops.conv(x, filters, weights(67), padding="same_upper", dilations=dilations)
        )

    check(build, noise(2, 401, *image))


@pytest.mark.parametrize("slopes", [(), (53, 1, 1), (18,), (1, 53, 21, 1)], ids=str)
@pytest.mark.parametrize("bend", [0, 0.25])
def test_a_leaky_relu_after_each_kind_of_convolution(slopes, bend):
    def build(x):
        for size, groups in (3, 1), (3, 53), (1, 1):
            y = ops.conv(
                x, weights(53, 53 // groups, size, size), padding="same_upper", groups=groups
            )
            x = ops.where(y < bend, y * ops.constant(noise(*slopes)), y)
        return x

    check(build, noise(1, 53, 21, 18))


SWISHES = {
    "slope": ops.hard_swish,
    "quotient": lambda y: y * ops.clip(y + 3, 0, 6) / 6,
    "product": lambda y: ops.clip(3 + y, 0.5, 6) * y * 0.17,
    "then a clamp": lambda y: ops.minimum(y * ops.clip(y * 0.2 + 0.5, 0, 1), 0.5),
    "no clamp": lambda y: y * (y + 3) / 6,
    "over it": lambda y: 6 / (y * ops.clip(y + 3, 1, 6) + 1e3),
    "a shared ramp": lambda y: y * (ramp := ops.clip(y + 3, 0, 6)) + ramp,
    "a shared sum": lambda y: y * ops.clip(total := y + 3, 0, 6) + total,
    "a shared product": lambda y: (product := y * ops.clip(y + 3, 0, 6)) / 6 + product,
    "the sums again": lambda y: y * ops.clip(y + 3, 0, 6) / 6 + y,
    "another factor": lambda y: (y * 2) * ops.clip(y + 3, 0, 6),
    "an offset for each channel": lambda y: y * ops.clip(y + weights(53, 1, 1), 0, 6),
}


@pytest.mark.parametrize("swish", SWISHES)
@pytest.mark.parametrize(("size", "groups"), [(3, 1), (3, 53), (1, 1)])
def test_a_hard_swish_and_its_look_alikes_after_each_kind_of_convolution(swish, size, groups):
    def build(x):
        filters = weights(53, 53 // groups, size, size)
        y = ops.conv(x, filters, weights(53), padding="same_upper", groups=groups)
        return SWISHES[swish](y)

    check(build, spoiled(noise(1, 53, 21, 18) * 2, np.nan, np.inf, -np.inf))


@pytest.mark.parametrize("channels", [1, 5, 24])
def test_a_transposed_convolution_takes_its_epilogue(channels):
    def build(x, other):
        y = ops.conv_transpose(x, weights(3, channels, 3, 2), weights(channels), strides=[2, 2])
        return ops.relu(y) * other + ops.tanh(y)

    check(build, noise(2, 3, 4, 301), noise(2, channels, 9, 602, seed=1))


def test_a_pool_and_a_convolution_write_into_their_concatenation():
    def build(x):
        y = ops.conv(x, weights(11, 3, 1, 1))
        pooled = ops.pool("max", y, [2, 2], strides=[2, 2])
        parts = ops.conv(y, weights(7, 11, 2, 2), strides=[2, 2]), pooled
        return ops.conv(ops.concat(parts, 1), weights(5, 18, 1, 1))

    check(build, noise(2, 3, 14, 22))


def test_a_wide_image_between_two_pointwise_layers_stays_in_the_cache():
    def build(x):
        return ops.conv(ops.gelu(ops.conv(x, weights(67, 9, 1, 1))), weights(9, 67, 1, 1)) + x

    graph, feeds = Sample("", build, noise(2, 9, 41, 53)).graph()
    assert_close([quick_and_plain(graph, feeds, "depth_first")[0]], [evaluate(graph, feeds)["y0"]])


def test_an_image_that_is_enlarged_by_repeating_keeps_its_channels_last():
    def build(x):
        y = ops.resize(ops.conv(x, weights(16, 16, 1, 1)), {2: 10, 3: 21}, ops.Resampling())
        return ops.reduce("sum", ops.conv(y, weights(16, 16, 3, 3)), [2, 3])

    x = noise(1, 5, 7, 16)
    sample = Sample("", lambda x: build(ops.move_axis(x, -1, 1)), x)
    check(sample.build, x)
    assert [site.label for site in ferrule.compile(sample.graph()[0])._program.sites].count(
        "copy"
    ) == 1


@pytest.mark.parametrize("shape", [(2, 8, 30, 29), (3, 8, 1, 1), (1, 8, 9, 1)], ids=str)
def test_an_image_with_gaps_after_its_pixels(shape):
    def build(x):
        wide = ops.tanh(ops.conv(x, weights(128, 8, 1, 1)))
        filtered = ops.conv(wide, weights(128, 1, 5, 5), padding="same_upper", groups=128)
        return ops.conv(filtered, weights(8, 128, 1, 1))

    check(build, noise(*shape))
