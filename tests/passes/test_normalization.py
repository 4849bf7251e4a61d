import numpy as np
import pytest

from ferrule import ops
from ferrule.ir import evaluate
from passes.support import build, optimize_and_compare, weights

DIVISIONS = [
    lambda x, spread: x / ops.sqrt(spread),
    lambda x, spread: (1 / ops.sqrt(spread)) * x,
    lambda x, spread: x * spread**-0.5,
]


def standardize(x, axes=(-1,), *, center=True, divide=DIVISIONS[0], variance_axes=None):
    def deviation():
        return x - ops.mean(x, axes, keepdims=True) if center else x

    variance = ops.mean(deviation() ** 2, variance_axes or axes, keepdims=True)
    return divide(deviation(), variance + 0.01)


@pytest.mark.parametrize("divide", DIVISIONS)
@pytest.mark.parametrize("center", [True, False])
@pytest.mark.parametrize(
    "affine",
    [
        lambda y: y,
        lambda y: y * weights(6),
        lambda y: weights(1, 6) + y,
        lambda y: weights(1, 1, 6) * y + weights(6),
        lambda y: y * 2 + 3,
    ],
)
def test_a_norm_is_recovered(optimized, divide, center, affine):
    names = optimized(lambda x: affine(standardize(x, center=center, divide=divide)), ["b", "n", 6])
    assert names == ["layer_norm"]


def test_the_width_scale_and_bias_may_arrive_at_run_time(optimized):
    names = optimized(lambda x, a, b: standardize(x) * a + b, ["m", "n"], ["n"], ["n"])
    assert names == ["layer_norm"]


def test_a_norm_over_the_last_two_axes(optimized):
    def model(x):
        return standardize(x, [1, 2]) * weights(3, 4) + weights(3, 4, seed=1)

    assert optimized(model, ["n", 3, 4]) == ["reshape", "layer_norm", "reshape"]


def test_a_norm_over_the_channels(optimized):
    def model(x):
        return standardize(x, [1]) * weights(4, 1, 1) + weights(4, 1, 1, seed=1)

    assert optimized(model, ["b", 4, 4, 4]) == ["transpose", "layer_norm", "transpose"]


@pytest.mark.parametrize(
    ("function", "last"),
    [
        (lambda x: standardize(x) * weights(4, 1), "multiply"),
        (lambda x: standardize(x) + weights(4, 4), "add"),
        (lambda x: standardize(x, [1]) * weights(4), "multiply"),
        (lambda x: standardize(x, [1, 2]) * weights(4, 1), "multiply"),
        (lambda x: (standardize(x) + weights(4)) * weights(4), "multiply"),
        (lambda x: ops.reshape(standardize(x), [4, 16]) * weights(16), "multiply"),
        (lambda x: [y := standardize(x), y * weights(4)], "multiply"),
    ],
)
def test_what_is_not_the_norms_own_scale_or_bias_stays_outside(optimized, function, last):
    names = optimized(function, [4, 4, 4])
    assert "layer_norm" in names
    assert names[-1] == last


def test_a_mean_over_another_axis_is_not_part_of_the_norm():
    graph = build(lambda x: standardize(x, [0], variance_axes=[1]), [5, 5])
    assert optimize_and_compare(graph)[-2:] == ["subtract", "layer_norm"]
    assert not graph.outputs["y0"].producer.op.center


def squares(x, reduction="sum"):
    return ops.reduce(reduction, x * x, [-1], keepdims=True)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x / ops.sqrt(squares(x) / (x.shape[1] - 1) + 0.01),
        lambda x: x / ops.sqrt(squares(x, "max") / x.shape[1] + 0.01),
        lambda x: x / (ops.sqrt(squares(x) / x.shape[1]) + 0.01),
        lambda x: x / ops.sqrt(squares(x) / x.shape[1] + -0.01),
        lambda x: x / ops.sqrt(ops.mean(x * x, [-1]) + 0.01),
        lambda x: -x / ops.sqrt(squares(x) / x.shape[1] + 0.01),
        lambda x: x * (2 / ops.sqrt(squares(x) / x.shape[1] + 0.01)),
        lambda x: [spread := ops.sqrt(squares(x) / x.shape[1] + 0.01), x / spread],
        lambda x: standardize(ops.stack([x, -x * x], 1), [0, 2]),
    ],
)
def test_look_alikes_of_a_norm_stay(optimized, function):
    assert "layer_norm" not in optimized(function, ["n", "n"])


def spelt_softmax(x, axes, peak=("max", None), total="sum", log=False):
    shifted = x - ops.reduce(peak[0], x, peak[1] or axes, keepdims=True)
    summed = ops.reduce(total, ops.exp(shifted), axes, keepdims=True)
    return shifted - ops.log(summed) if log else ops.exp(shifted) / summed


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("log", [False, True])
def test_softmax_is_recovered(optimized, axis, log):
    assert optimized(lambda x: spelt_softmax(x, [axis], log=log), ["n", "n"]) == ["softmax"]


def test_a_softmax_spelt_in_float16_does_not_round_its_exponents():
    graph = build(lambda x: spelt_softmax(x, [1]), [1, 2], dtype=np.float16)
    assert optimize_and_compare(graph) == ["softmax"]
    x = np.array([[-4.004, 4]], np.float16)  # their difference would round to -8
    (y,) = evaluate(graph, {"x0": x}).values()
    np.testing.assert_allclose(y[0, 0], 1 / (1 + np.exp(4 - float(x[0, 0]))), rtol=1e-3)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: spelt_softmax(x, [0, 1]),
        lambda x: spelt_softmax(x, [1], peak=("max", [0])),
        lambda x: spelt_softmax(x, [1], peak=("min", None)),
        lambda x: spelt_softmax(x, [1], total="max"),
        lambda x: ops.exp(x) / ops.reduce("sum", ops.exp(x), [1], keepdims=True),
    ],
)
def test_look_alikes_of_softmax_stay(optimized, function):
    assert "softmax" not in optimized(function, ["n", "n"])
