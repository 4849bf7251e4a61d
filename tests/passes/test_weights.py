import numpy as np
import pytest

from ferrule import ops
from passes.support import weights


@pytest.mark.parametrize("groups", [1, 2, 4])
def test_batch_norm_joins_a_convolution(optimized, groups):
    def model(x):
        y = ops.conv(
            x, weights(4, 4 // groups, 3, 3), weights(4), groups=groups, padding="same_upper"
        )
        statistics = [weights(4, seed=seed) for seed in (1, 2, 3)]
        return ops.batch_norm(y, *statistics, abs(weights(4, seed=4)), epsilon=1e-3)

    assert optimized(model, ["b", 4, "m", "n"]) == ["conv", "add"]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_any_chain_leaves_one_addition(optimized, dtype):
    def model(x):
        a, b, c, d = (weights(4, seed=seed, dtype=dtype) for seed in range(4))
        return 0.5 * (d + c * ((ops.matmul(x, weights(4, 4, dtype=dtype)) - a) / b)) - 3

    assert optimized(model, ["b", "n", 4], dtype=dtype) == ["matmul", "add"]


@pytest.mark.parametrize(
    ("on_left", "factor", "folds"),
    [(False, [4], True), (False, [4, 1], False), (True, [4, 1], True), (True, [4], False)],
)
@pytest.mark.parametrize("stack", [[], [4]])
def test_the_axis_of_a_square_matrix(optimized, on_left, factor, folds, stack):
    def model(x):
        pair = (weights(*stack, 4, 4), x)
        return ops.matmul(*(pair if on_left else pair[::-1])) * weights(*factor)

    assert ("multiply" not in optimized(model, [4, 4])) == folds


@pytest.mark.parametrize("factor", [[4], [4, 1], [4, 1, 1, 1], [1, 1, 4, 1, 1]])
def test_a_factor_along_another_axis_of_an_image_stays(optimized, factor):
    names = optimized(lambda x: ops.conv(x, weights(4, 4, 1, 1)) * weights(*factor), [4, 4, 4, 4])
    assert names == ["conv", "multiply"]


def test_a_factor_that_stretches_one_channel_stays(optimized):
    assert "multiply" in optimized(lambda x: ops.matmul(x, weights(3, 1)) * weights(3), ["n", 3])


@pytest.mark.parametrize(
    "after",
    [
        lambda y: y * np.inf,
        lambda y: y / np.inf,
        lambda y: y / 0,
        lambda y: y * np.nan,
        lambda y: y * 3e38,
        lambda y: y * 1e-45,
        lambda y: 2 / y,
        lambda y: (2 - y) * 3,
        lambda y: [y, y * 2],
        lambda y: [z := y + 1, z * 2],
        lambda y: y + 3e38 + 3e38,
        lambda y: y + np.inf - np.inf,
        lambda y: y + weights(4, 1) + weights(3),
    ],
)
def test_what_cannot_be_folded_safely_stays(optimized, after):
    def model(x):
        return after(ops.matmul(x, ops.constant([[1.5, 0.25, -1]] * 3, x.dtype)))

    names = optimized(model, [4, 3])
    assert names[0] == "matmul"
    assert names[1:] not in ([], ["add"])


def test_a_zero_factor_keeps_nan(optimized):
    assert optimized(lambda x: ops.matmul(x, weights(3, 3)) * 0, ["n", 3]) == ["matmul"]


def test_shared_weights_are_not_copied(optimized):
    def model(x):
        matrix = weights(3, 3)
        return ops.matmul(ops.matmul(x, matrix) * 2, matrix) * 3

    assert optimized(model, ["n", 3]) == ["matmul", "multiply"] * 2


def test_the_callers_array_is_not_written_to(optimized):
    array = np.ones((3, 3), np.float32)
    assert optimized(lambda x: ops.matmul(x, ops.constant(array)) * 2, ["n", 3]) == ["matmul"]
    assert (array == 1).all()


@pytest.mark.parametrize("dtype", [np.float16, np.int32])
def test_narrow_floats_and_integers_are_left_alone(optimized, dtype):
    def model(x):
        return ops.matmul(x, ops.constant([[5, 7], [1, -4]], dtype)) / 3

    assert optimized(model, ["n", 2], dtype=dtype) == ["matmul", "divide"]


@pytest.mark.parametrize("bias", [None, [], [6], [1, 6]])
def test_reshapes_around_a_product_of_matrices_go(optimized, bias):
    def model(x):
        y = ops.matmul(ops.reshape(x, [-1, 4]), weights(4, 6))
        return ops.reshape(y if bias is None else y + weights(*bias), [*x.shape[:2], 6])

    assert optimized(model, ["b", "n", 4]) == ["matmul", "add"][: 1 + (bias is not None)]


@pytest.mark.parametrize(("bias", "shape"), [([6, 1], [2, 3, 6]), ([6], [6, 2, 3])])
def test_other_reshapes_around_a_product_stay(optimized, bias, shape):
    def model(x):
        return ops.reshape(
            ops.matmul(ops.reshape(x, [6, 4]), weights(4, 6)) + weights(*bias), shape
        )

    assert optimized(model, [2, 3, 4]) == ["reshape", "matmul", "add", "reshape"]


@pytest.mark.parametrize(
    ("shape", "options", "scales"),
    [
        ((4, 1, 1, 1), {}, True),
        ((8, 1, 1, 1), {}, False),
        ((4, 1, 1, 2), {}, False),
        ((4, 1, 1, 1), {"strides": [1, 2]}, False),
        ((4, 1, 1, 1), {"padding": ([0, 0], [1, 0])}, False),
    ],
)
def test_a_depthwise_convolution_of_one_tap_is_a_scale(optimized, shape, options, scales):
    names = optimized(lambda x: ops.conv(x, weights(*shape), groups=4, **options), ["b", 4, 4, 4])
    assert names == ["multiply" if scales else "conv"]
