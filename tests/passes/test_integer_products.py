import ml_dtypes
import numpy as np
import pytest

from ferrule import ops
from ferrule.ir import FLOAT32
from ferrule.passes import optimize
from passes.coding import coded, codes, real, scales
from passes.support import build, op_names, weights

BYTES = [np.uint8, np.int8]


@pytest.mark.parametrize("left", BYTES)
@pytest.mark.parametrize("right", [*BYTES, ml_dtypes.int4, ml_dtypes.uint4])
def test_every_pair_of_types_is_multiplied_as_integers(optimized, left, right):
    def model(x):
        return ops.matmul(real(x), real(codes(7, 3, dtype=right), [3]))

    assert optimized(model, ["b", "n", 7], dtype=left) == ["integer_matmul", "cast", "multiply"]


@pytest.mark.parametrize(
    ("left", "right", "product"),
    [
        ({"scale": [4, 1]}, {"scale": [4]}, "integer_matmul"),
        ({"scale": [2, 1, 1]}, {}, "integer_matmul"),
        ({"scale": [4]}, {}, "packed_matmul"),
        ({"zero": [4]}, {}, "packed_matmul"),
        ({}, {"scale": [2, 4], "axis": 0, "block": 2}, "packed_matmul"),
        ({}, {"scale": [4, 2], "axis": 1, "block": 2}, "matmul"),
        ({}, {"scale": [4, 1]}, "matmul"),
        ({}, {"zero": [4, 1]}, "matmul"),
    ],
)
def test_parameters_must_not_vary_along_the_sum(optimized, left, right, product):
    def model(x):
        return ops.matmul(real(x, **left), real(codes(4, 4), **right))

    assert product in optimized(model, [2, 4, 4], dtype=np.uint8)


def test_both_factors_may_be_computed(optimized):
    def model(x, y):
        return ops.matmul(real(x), ops.transpose(real(y, 0.01, 3), [0, 2, 1]))

    names = optimized(model, ["b", "m", 6], ["b", "n", 6], dtype=np.int8)
    assert names == ["transpose", "integer_matmul", "cast", "multiply"]


@pytest.mark.parametrize("dtype", [np.int16, ml_dtypes.float8_e4m3fn])
def test_other_codes_are_multiplied_as_floats(optimized, dtype):
    names = optimized(lambda x: ops.matmul(real(x, 1e-3), real(x, 1e-3)), [3, 3], dtype=dtype)
    assert names == ["dequantize", "matmul"]


@pytest.mark.parametrize(("depth", "fits"), [(33025, True), (33026, False), ("n", False)])
def test_a_sum_must_fit_int32(depth, fits):
    def model(x, y):
        return ops.matmul(real(x, 1.0), real(y, 1.0))

    graph = build(model, [1, depth], [depth, 1], dtype=np.uint8)
    optimize(graph, 2)
    assert ("integer_matmul" in op_names(graph)) == fits


@pytest.mark.parametrize(
    ("other", "wide", "is_integer"),
    [
        (lambda x: x, np.int32, True),
        (lambda x: ops.constant([[-128, 127]] * 3), np.int32, True),
        (lambda x: ops.constant([[0, 255]] * 3), np.int32, True),
        (lambda x: ops.constant([[-1, 128]] * 3), np.int32, False),
        (lambda x: ops.cast(x, np.int16) * 3, np.int32, False),
        (lambda x: x, np.int16, False),
    ],
)
def test_bytes_that_are_widened_for_a_product(optimized, other, wide, is_integer):
    def model(x):
        return ops.matmul(ops.cast(x, wide), ops.cast(other(x), wide))

    assert (optimized(model, [3, 3], dtype=np.int8) == ["integer_matmul"]) == is_integer


def test_a_dead_channels_tiny_scale_does_not_keep_a_product_in_floats(optimized):
    def model(x):
        scale = ops.constant([0.01, 1e-37, 0.02], FLOAT32)
        return ops.matmul(real(x), ops.dequantize(codes(5, 3), scale, None, FLOAT32))

    assert optimized(model, ["n", 5], dtype=np.uint8)[0] == "integer_matmul"


@pytest.mark.parametrize(
    ("image", "filters", "is_integer"),
    [
        ({}, {}, True),
        ({}, {"scale": [4, 1, 1]}, True),
        ({"scale": [4, 1, 1], "zero": []}, {"scale": [4, 1, 1]}, True),
        ({"scale": [4, 1, 1]}, {}, False),
        ({"scale": [4, 1], "zero": []}, {}, False),
        ({"scale": [4], "zero": []}, {}, False),
        ({}, {"scale": [4]}, False),
    ],
)
@pytest.mark.parametrize("groups", [1, 2, 4])
def test_convolutions(optimized, image, filters, is_integer, groups):
    def model(x):
        kernel = real(codes(4, 4 // groups, 4), **filters)
        return ops.conv(real(x, **image), kernel, weights(4), padding=([2], [1]), groups=groups)

    assert ("integer_conv" in optimized(model, [4, 4, 4], dtype=np.uint8)) == is_integer


@pytest.mark.parametrize("filters", [{}, {"scale": [4, 1, 1]}])
@pytest.mark.parametrize("groups", [1, 2, 4])
def test_without_padding_each_image_may_have_its_own_zero_point(optimized, filters, groups):
    def model(x):
        kernel = real(codes(4, 4 // groups, 3), **filters)
        return ops.conv(real(x, [4, 1, 1]), kernel, weights(4), groups=groups)

    assert "integer_conv" in optimized(model, [4, 4, 4], dtype=np.uint8)


@pytest.mark.parametrize(
    ("filters", "is_integer"), [([], True), ([3, 1], True), ([3], True), ([3, 1, 1], False)]
)
def test_transposed_convolutions(optimized, filters, is_integer):
    def model(x):
        return ops.conv_transpose(real(x), real(codes(3, 3, 3), filters), strides=[2])

    assert ("integer_matmul" in optimized(model, ["b", 3, "n"], dtype=np.uint8)) == is_integer


@pytest.mark.parametrize(("fill", "joins"), [(9, True), (0, False)])
def test_padding_with_the_zero_point_joins_a_convolution(optimized, fill, joins):
    def model(x):
        padded = ops.pad(x, [0, 0, 2], [0, 0, 1], fill=fill)
        return ops.conv(real(padded, 0.01, 9), real(codes(2, 3, 2)))

    assert ("pad" not in optimized(model, ["b", 3, "n"], dtype=np.uint8)) == joins


def test_a_batch_norm_joins_the_scale_of_the_sums(optimized):
    def model(x):
        y = ops.conv(real(x), real(codes(4, 3, 2), [4, 1, 1]), weights(4))
        statistics = [weights(4, seed=seed) for seed in (1, 2, 3)]
        return ops.batch_norm(y, *statistics, abs(weights(4, seed=4)), epsilon=1e-3)

    names = optimized(model, ["b", 3, "n"], dtype=np.uint8)
    assert names == ["integer_conv", "cast", "multiply", "add"]


@pytest.mark.parametrize("activation", [lambda x: x, ops.relu, lambda x: ops.clip(x, 0, 6)])
def test_a_layer_between_codes_has_no_division(optimized, activation):
    def model(x):
        y = ops.matmul(real(x), real(codes(9, 4), [4])) + weights(4)
        return coded(activation(y), 0.0371, 11)

    names = optimized(model, ["n", 9], dtype=np.uint8)
    assert names[:4] == ["integer_matmul", "cast", "multiply", "add"]
    assert "divide" not in names


def test_a_negative_scale_does_not_pass_a_relu(optimized):
    def model(x):
        return ops.relu(ops.matmul(real(x), real(codes(9, 4)))) / -0.5

    assert optimized(model, ["n", 9], dtype=np.uint8)[-2:] == ["maximum", "divide"]


def test_channels_last_convolutions_meet_without_transposes(optimized):
    def layer(x):
        y = ops.conv(ops.move_axis(real(x), -1, 1), real(codes(3, 3, 2), [3, 1, 1]))
        return coded(ops.move_axis(y, 1, -1) + weights(3), 0.0173, 100)

    names = optimized(lambda x: layer(layer(x)), ["b", "n", 3], dtype=np.uint8)
    assert (names.count("integer_conv"), names.count("transpose")) == (2, 2)


@pytest.mark.parametrize(
    ("dtype", "bits"), [(np.int8, 8), (np.uint8, 8), (ml_dtypes.int4, 4), (ml_dtypes.uint2, 2)]
)
@pytest.mark.parametrize("blocks", [{}, {"scale": [3]}, {"scale": [3, 3], "axis": 0, "block": 4}])
def test_floats_times_codes_keep_the_weights_packed(dtype, bits, blocks, optimized):
    def model(x):
        return ops.matmul(x, real(codes(9, 3, dtype=dtype), **blocks))

    assert optimized(model, ["b", "n", 9]) == ["packed_matmul"]
    graph = build(model, ["n", 9])
    optimize(graph, 2)
    assert [node.op.bits for node in graph.body] == [bits]


@pytest.mark.parametrize(("zero", "bits"), [(0, 4), (7, 4), (8, 8)])
def test_bytes_that_hold_four_bits_are_packed_in_four(zero, bits, optimized):
    def model(x):
        narrow = ops.cast(codes(9, 3, dtype=ml_dtypes.int4), np.int8)
        return ops.matmul(x, ops.dequantize(narrow, scales(3), ops.constant(zero), FLOAT32))

    assert optimized(model, ["n", 9]) == ["packed_matmul"]
    graph = build(model, ["n", 9])
    optimize(graph, 2)
    assert [node.op.bits for node in graph.body] == [bits]
