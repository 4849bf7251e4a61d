"""Layers that run depth-first, at sizes on both sides of the choice to do so."""

import numpy as np
import pytest

import ferrule
from ferrule import ops
from ferrule.ir import evaluate
from runtime.methods import methods
from samples.sample import Sample, assert_close, noise, spoiled, weights

pytestmark = pytest.mark.usefixtures("isa")


def check(build, x, method="depth_first"):
    graph, feeds = Sample("", build, x).graph()
    model = ferrule.compile(graph, threads=1)
    results = list(model.run(feeds).values())
    fused = [name for name in methods(model) if name in ("depth_first", "in_turn")]
    assert fused == [method] * bool(method)
    assert_close(results, list(evaluate(graph, feeds).values()), atol=2e-5)
    np.testing.assert_equal(list(ferrule.compile(graph).run(feeds).values()), results)


def pointwise(x, filters, **options):
    return ops.conv(x, weights(filters, x.shape[1], 1, 1), weights(filters), **options)


def depthwise(x, window=(3, 3), **options):
    return ops.conv(x, weights(x.shape[1], 1, *window), groups=x.shape[1], **options)


@pytest.mark.parametrize("shape", [(1, 5, 71, 45), (3, 5, 97, 11), (2, 5, 9, 8)], ids=str)
@pytest.mark.parametrize(
    ("window", "options"),
    [
        ((3, 3), {"padding": "same_upper"}),
        ((5, 5), {"padding": "same_lower", "strides": [2, 2]}),
        ((2, 4), {"padding": ([9, 0], [8, 1]), "dilations": [3, 1]}),
        ((1, 2), {"strides": [3, 1]}),
    ],
    ids=str,
)
def test_a_block_that_widens_filters_and_narrows(shape, window, options):
    def build(x):
        wide = ops.silu(pointwise(x, 67))
        return pointwise(ops.hard_swish(depthwise(wide, window, **options)), 5)

    check(
        build, spoiled(noise(*shape), np.nan, np.inf), "depth_first" if shape[2] > 9 else "in_turn"
    )


def test_a_residual_that_is_padded_on_the_way_does_not_part_the_layers():
    def build(x):
        wider = pointwise(depthwise(x, padding="same_upper"), 29)
        return ops.relu(wider + ops.pad(x, [0, 1, 0, 0], [0, 4, 0, 0]))

    check(build, noise(1, 24, 90, 70))


def test_each_layer_finds_its_other_operands_at_its_own_lines():
    def build(x):
        wide = ops.conv(x, weights(40, 3, 3, 3), padding="same_upper") * weights(2, 1, 50, 1)
        filtered = depthwise(wide, padding="same_upper") + weights(2, 40, 50, 60)
        return pointwise(filtered, 3) + x

    check(build, noise(2, 3, 50, 60))


@pytest.mark.parametrize("options", [{}, {"strides": [2, 3], "padding": ([3, 0], [5, 1])}], ids=str)
def test_a_gate_is_applied_on_the_way_into_a_layer(options):
    def build(x):
        y = pointwise(x, 70)
        return pointwise(y * ops.sigmoid(ops.mean(y, [2, 3], keepdims=True)), 9, **options)

    check(build, noise(2, 3, 41, 37))


@pytest.mark.parametrize("reduction", ["max", "sum"])
def test_a_convolution_is_pooled_on_its_way_out(reduction):
    def build(x):
        y = ops.relu(ops.conv(x, weights(35, 3, 5, 5), strides=[2, 1]))
        return ops.pool(reduction, y, [3, 3], strides=[2, 2], padding=([1, 1], [1, 0]))

    check(build, spoiled(noise(2, 3, 91, 57), np.nan, np.inf))


def test_an_image_that_something_else_reads_is_written_whole():
    def build(x):
        wide = pointwise(x, 67)
        return wide, depthwise(wide)

    check(build, noise(1, 5, 71, 45), None)


@pytest.mark.parametrize("shape", [(1, 5, 0, 7), (0, 5, 6, 7)], ids=str)
def test_some_layers_may_have_nothing_to_compute(shape):
    check(
        lambda x: pointwise(depthwise(pointwise(x, 9), padding=([2, 1], [2, 1])), 6),
        noise(*shape),
        "in_turn" if shape[0] else None,
    )
