"""Scales and offsets move only where that spoils no exact result."""

import numpy as np
import pytest

import ferrule
from ferrule import ops
from ferrule.ir import FLOAT32
from ferrule.passes import optimize
from passes.support import build, op_names, weights

GRIDS = {
    "ones": lambda draw, shape: np.ones(shape),
    "whole": lambda draw, shape: draw.integers(-9, 10, shape),
    "large whole": lambda draw, shape: draw.integers(-(2**19), 2**19, shape),
    "eighths": lambda draw, shape: draw.integers(-16, 17, shape) / 8,
    "fixed point": lambda draw, shape: draw.integers(-(2**19), 2**19, shape) / 2**20,
    "powers of two": lambda draw, shape: 2.0 ** (draw.integers(0, 2, shape) * 23),
    "float16": lambda draw, shape: draw.uniform(1, 2, shape).astype(np.float16),
}


def left_of(function, *shapes):
    graph = build(function, *shapes)
    optimize(graph, 2)
    return op_names(graph)


def run(function, x):
    return ferrule.compile(build(function, x.shape, dtype=x.dtype))(x)


@pytest.mark.parametrize("grid", GRIDS)
@pytest.mark.parametrize("layer", ["right", "left", "conv", "depthwise"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_an_exact_sum_is_divided_exactly(grid, layer, dtype):
    """One filter on a grid is enough, among trained ones."""
    draw = np.random.default_rng(0)
    filters = draw.standard_normal((6, 9)).astype(dtype)
    filters[2] = GRIDS[grid](draw, 9)
    bits = draw.integers(0, 2, (400, 9)).astype(dtype)
    sums = bits.astype(float) @ filters[2].astype(float)
    is_exact = np.abs(bits) @ np.abs(filters[2]) < 2**24

    def product(x):
        if layer == "right":
            return ops.matmul(x, ops.constant(filters.T))
        if layer == "left":
            return ops.matmul(ops.constant(filters), ops.transpose(x, [1, 0]))
        groups = 6 if layer == "depthwise" else 1
        image = ops.broadcast_to(ops.reshape(x, [-1, 1, 3, 3]), [400, groups, 3, 3])
        return ops.conv(image, ops.constant(filters.reshape(6, 1, 3, 3)), groups=groups)

    y = run(lambda x: product(x) / 7, bits)
    y = y.T if layer == "left" else y.reshape(400, 6)
    np.testing.assert_array_equal(y[is_exact, 2], (sums / 7).astype(dtype)[is_exact])


def test_a_few_weights_far_down_a_filter_are_seen():
    matrix = np.random.default_rng(0).standard_normal((100, 4)).astype(np.float32)
    matrix[:, 1] = np.arange(100) > 90
    assert "divide" in left_of(lambda x: ops.matmul(x, ops.constant(matrix)) / 9, ["n", 100])


@pytest.mark.parametrize("weight", [1, 0.1])
def test_an_offset_is_not_taken_through_a_scale(weight):
    x = (1e9 + 64 * np.arange(12).reshape(4, 3)).astype(np.float32)
    weight = np.float32(weight)
    mean = x[0, 0] * weight
    diagonal = np.eye(3, dtype=np.float32) * weight
    y = run(lambda x: (ops.matmul(x, ops.constant(diagonal)) - float(mean)) / 1000, x)
    np.testing.assert_array_equal(y, (x * weight - mean) / np.float32(1000))


def test_a_power_of_two_joins_any_weights():
    def model(x):
        return (ops.matmul(x, ops.constant(np.eye(3), FLOAT32)) + 3) / -4 + 1

    assert left_of(model, ["n", 3]) == ["matmul", "add"]


@pytest.mark.parametrize("big", [1.5 * 2**23, 1.5 * 2**15])
@pytest.mark.parametrize("first", [0, 0.5])
def test_rounding_by_a_large_offset_is_kept(big, first):
    x = np.random.default_rng(0).standard_normal((50, 8)).astype(np.float32)
    step = np.spacing(np.float32(big))
    y = run(lambda x: ops.matmul(x, weights(8, 4)) + first * float(step) + big - big, x)
    np.testing.assert_array_equal(y % step, 0)
    exact = x.astype(float) @ weights(8, 4).constant + first * step
    np.testing.assert_allclose(y, exact, rtol=0, atol=2 * step)


@pytest.mark.parametrize(("large", "small"), [(2.0**30, 0.25), (1000, 0.1)])
def test_a_small_offset_is_not_lost_in_a_large_one(large, small):
    x = (large + 128 * np.arange(6).reshape(2, 3)).astype(np.float32)
    y = run(lambda x: ops.matmul(x, ops.constant(np.eye(3), FLOAT32)) - large + small, x)
    np.testing.assert_array_equal(y, x - np.float32(large) + np.float32(small))


@pytest.mark.parametrize("seed", range(20))
def test_a_folded_chain_stays_within_its_bound(seed):
    draw = np.random.default_rng(seed)

    def wide(*shape):
        return (draw.standard_normal(shape) * 10.0 ** draw.uniform(-4, 4, shape)).astype(np.float32)

    x, matrix, (bias, mean, factor, shift) = wide(16, 12), wide(12, 5), wide(4, 5)

    def model(x):
        y = ops.matmul(x, ops.constant(matrix)) + ops.constant(bias) - ops.constant(mean)
        return y / ops.constant(factor) + ops.constant(shift)

    exact = (x.astype(float) @ matrix + bias - mean) / factor + shift
    terms = (np.abs(x) @ np.abs(matrix) + np.abs(bias)) / np.abs(factor) + np.abs(shift)
    assert (np.abs(run(model, x) - exact) <= 8 * 2.0**-24 * (terms + np.abs(exact))).all()


@pytest.mark.parametrize("shape", [(512, 1, 3, 3), (64, 32, 1, 1), (32, 16, 3, 3)])
@pytest.mark.parametrize("spelling", ["library", "product and sum"])
def test_batch_norm_joins_trained_weights_with_dead_and_pruned_filters(shape, spelling):
    draw = np.random.default_rng(0)
    filters = (draw.standard_normal(shape) / 20).astype(np.float32)
    filters[0], filters[1], filters[2, :, 0, 1:] = 0, filters[1] * 1e-20, 0
    bias, scale, shift = draw.standard_normal((3, shape[0])).astype(np.float32)
    mean, variance = bias + filters.sum((1, 2, 3)), np.square(filters).sum((1, 2, 3))
    groups = shape[0] if shape[1] == 1 else 1

    def model(x):
        y = ops.conv(x, ops.constant(filters), ops.constant(bias), groups=groups)
        if spelling == "library":
            statistics = map(ops.constant, (scale, shift, mean, variance))
            return ops.batch_norm(y, *statistics, epsilon=1e-5)
        factor = (scale / np.sqrt(variance + 1e-3))[:, None, None]
        offset = shift[:, None, None] - mean[:, None, None] * factor
        return y * ops.constant(factor) + ops.constant(offset)

    assert left_of(model, ["b", shape[1] * groups, 8, 8]) == ["conv", "add"]


def test_batch_norm_is_accurate_around_a_large_mean():
    x = (3e7 + 2 * np.arange(12).reshape(4, 3)).astype(np.float32)
    statistics = np.array([[1.3] * 3, [0.1] * 3, [3e7] * 3, [7] * 3], np.float32)
    y = run(lambda x: ops.batch_norm(x, *map(ops.constant, statistics), epsilon=0), x)
    scale, bias, mean, variance = statistics.astype(float)
    np.testing.assert_allclose(y, (x - mean) / np.sqrt(variance) * scale + bias, rtol=3e-7)


@pytest.mark.parametrize(
    "after", [lambda y: y / 41, lambda y: (y - 1000) / 7, lambda y: y + 0.5 + 3 * 2**22 - 3 * 2**22]
)
@pytest.mark.parametrize("scale", [0.25, 3])
def test_scaled_integer_sums_stay_exact(after, scale):
    x = np.arange(256, dtype=np.uint8).repeat(5).reshape(256, 5)

    def model(x):
        sums = ops.integer_matmul(x, ops.constant(np.ones((5, 2), np.int8)))
        return after(ops.cast(sums, FLOAT32) * scale)

    sums = x.astype(np.float32) @ np.ones((5, 2), np.float32)
    np.testing.assert_array_equal(run(model, x), after(sums * np.float32(scale)))


def test_a_factor_that_keeps_scores_in_range_stays_on_its_operand():
    x = np.array([[1, 0], [0, 1]], np.float32) * np.float32(1e22)

    def model(x):
        scores = ops.matmul(x * 1e-9, ops.transpose(x * 1e-9, [1, 0]))
        return ops.matmul(ops.softmax(scores), x)

    np.testing.assert_array_equal(run(model, x), x)


def test_offsets_that_round_scores_are_not_merged():
    def model(x):
        scores = ops.matmul(x, ops.transpose(x, [1, 0])) + 3.0 * 2**22 + -3.0 * 2**22
        return ops.matmul(ops.softmax(scores), x)

    assert left_of(model, ["n", 4]).count("attention") == 0
