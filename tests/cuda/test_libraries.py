"""Epilogues in cuBLASLt and cuDNN, and what happens where those decline."""

import logging

import numpy as np
import pytest

import ferrule
from ferrule import ops
from ferrule.ir import evaluate
from ferrule.runtime.model import program_of
from ferrule.tools.kernels import methods_of
from samples.sample import Fixed, Sample, noise, small, spoiled

pytestmark = pytest.mark.usefixtures("gpu")

PRECISIONS = [None, "tf32", "float16", "bfloat16"]


def whole(*shape, seed=0):
    """Numbers whose products and short sums are exact in every precision."""
    return small(*shape, dtype="float32", low=-2, high=3, seed=seed)


def dense(x, residual, bias, relu):
    y = ops.matmul(x, ops.constant(whole(16, 24, seed=1)))
    y = y + ops.constant(whole(24, seed=2)) if bias else y
    y = y if residual is None else y + residual
    return ops.relu(y) if relu else y


def convolved(x, residual, bias, relu):
    y = ops.conv(x, ops.constant(whole(24, 16, 3, 3, seed=1) // 2), padding="same_upper")
    y = y + ops.constant(whole(24, 1, 1, seed=2)) if bias else y
    y = y if residual is None else y + residual
    return ops.relu(y) if relu else y


LAYERS = {"matmul": (dense, (37, 16)), "conv": (convolved, (2, 16, 7, 9))}


def block(name, *, bias=True, residual=True, relu=True):
    """A layer, whose residual comes from another, on an input with a NaN and an infinity."""
    layer, shape = LAYERS[name]

    def build(x):
        return layer(x, layer(-x, None, True, True) if residual else None, bias, relu)

    return Sample(name, build, Fixed(spoiled(whole(*shape), np.nan, np.inf))).graph()


def methods_after_a_run(graph, feeds, **options):
    model = ferrule.compile(graph, target="cuda", **options)
    np.testing.assert_equal(model.run(feeds), evaluate(graph, feeds))
    return set(methods_of(program_of(model)).values())


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("name", LAYERS)
def test_every_epilogue_keeps_nan_where_it_belongs(name, precision):
    for bias, residual, relu in np.ndindex(2, 2, 2):
        graph, feeds = block(name, bias=bias, residual=residual, relu=relu)
        assert "tiled" not in methods_after_a_run(graph, feeds, precision=precision)


@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize(
    ("setting", "method"),
    [(None, "fused"), ("relu_drops_nan", "unfused"), ("no_heuristics", "tiled")],
)
def test_a_profile_shows_how_much_the_library_does(standin, name, setting, method):
    with standin.changed(**{setting: True} if setting else {}):
        assert methods_after_a_run(*block(name)) == {method}


@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize(
    ("setting", "precision"),
    [("relu_clips_infinity", None), *(("relu_clips_nan", each) for each in PRECISIONS)],
)
def test_a_relu_with_an_upper_limit_is_not_used(standin, name, setting, precision):
    with standin.changed(**{setting: True}):
        assert "unfused" in methods_after_a_run(*block(name), precision=precision)


@pytest.mark.parametrize("precision", ["float16", "bfloat16"])
def test_an_engine_that_drops_negative_infinity_is_not_used(standin, precision):
    with standin.changed(drops_negative_infinity=True):
        layer = block("conv", residual=False, relu=False)
        assert methods_after_a_run(*layer, precision=precision) == {"tiled"}


@pytest.mark.parametrize("precision", ["float16", "bfloat16"])
@pytest.mark.parametrize("name", LAYERS)
def test_the_tiled_kernels_take_16_bits(standin, name, precision):
    with standin.changed(no_heuristics=True):
        assert methods_after_a_run(*block(name), precision=precision) == {"tiled"}


def test_an_engine_that_fails_to_make_its_plan_is_passed_over(standin):
    with standin.changed(fail_plans=True):
        assert methods_after_a_run(*block("conv")) == {"tiled"}


def test_layers_of_one_shape_are_planned_once(standin):
    def build(x):
        for seed in range(5):
            x = ops.tanh(ops.matmul(x, ops.constant(noise(8, 8, seed=seed))))
        return x

    with standin.counting() as change:
        ferrule.compile(Sample("", build, noise(3, 8)).graph()[0], target="cuda")(noise(3, 8))
    assert change["cublaslt_heuristics"] == 1


def test_a_large_layer_that_is_declined_is_reported_once(caplog):
    x, y = whole(256, 4), whole(2, 256, seed=1)
    graph, _ = Sample("", lambda x, y: ops.matmul(ops.narrow(x, 1, 0, 2, 2), y), x, y).graph()
    with caplog.at_level(logging.WARNING):
        for _ in range(2):
            np.testing.assert_equal(ferrule.compile(graph, target="cuda")(x, y), x[:, ::2] @ y)
    assert caplog.messages == [
        "cuBLASLt declines a layer, which runs on a slower kernel: "
        "a matrix has neither dense rows nor dense columns"
    ]
