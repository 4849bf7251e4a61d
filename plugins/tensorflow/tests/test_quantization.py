"""Networks that were trained with fake quantisation run on the integer ops."""

from collections import Counter

import keras
import numpy as np
import pytest
import tensorflow as tf

import ferrule
from ferrule.passes import optimize
from harness import check, compiled, noise, traced

Q = tf.quantization
TIES = np.float32([*np.arange(-600, 600) / 8, -np.inf, np.inf])


def products(function, *inputs):
    """How many of each kind of product are left in a compiled function."""
    graph = ferrule.import_model(traced(function, *inputs))
    optimize(graph, 2)
    names = (node.op.name for node in graph.body.walk())
    return Counter(name for name in names if name.endswith(("conv", "matmul")))


def faked(x, low, high, **options):
    return Q.fake_quant_with_min_max_vars(x, low, high, **options)


def faked_weights(weights):
    reach = np.abs(weights).reshape(-1, weights.shape[-1]).max(0)
    return Q.fake_quant_with_min_max_vars_per_channel(weights, -reach, reach, narrow_range=True)


def scaled(x, low, high):
    return Q.quantize_and_dequantize_v2(x, low, high, signed_input=low < 0, range_given=True)


def scaled_weights(weights):
    ends = np.zeros((2, weights.shape[-1]), np.float32)
    return Q.quantize_and_dequantize_v2(weights, *ends, narrow_range=True, axis=weights.ndim - 1)


@pytest.mark.parametrize(("q", "w"), [(faked, faked_weights), (scaled, scaled_weights)])
def test_a_network_leaves_no_float_product(q, w):
    def function(x):
        x = tf.nn.conv2d(q(x, -2.7, 3.1), w(noise(3, 3, 3, 6) / 4), 1, "SAME") + noise(6)
        x = tf.nn.max_pool2d(q(tf.nn.relu6(x), 0.0, 5.3), 2, 2, "VALID")
        filters = q(noise(3, 3, 6, 1) / 4, -0.6, 0.7)
        y = tf.nn.depthwise_conv2d(
            tf.pad(x, [[0, 0], [1, 1], [1, 1], [0, 0]]), filters, [1] * 4, "VALID"
        )
        return q(tf.reduce_mean(x + q(y, -4.1, 3.7), [1, 2]), -3.3, 5.9) @ w(noise(6, 5))

    check(function, noise(2, 8, 9, 3), free=[[None, None, None, 3]])
    assert products(function, noise(2, 8, 9, 3)) == {"integer_conv": 2, "integer_matmul": 1}


def test_nans_pass_as_in_tensorflow():
    def function(x):
        return [
            faked(x, -2.0, 3.0),
            faked(x, 0.0, 0.0),
            faked(x, -2.0, 3.0, num_bits=12),
            faked(tf.math.log(faked(x, -2.0, 3.0)), -2.0, 3.0),
            faked(x, -2.0, 3.0) @ noise(2, 3),
            Q.fake_quant_with_min_max_args(x),
            Q.fake_quant_with_min_max_vars_per_channel(x, [-1.0, 0.0], [2.0, 0.0]),
            scaled(x, -2.0, 3.0),
            Q.quantize_and_dequantize_v2(x, 0.0, 0.0),
            tf.raw_ops.QuantizeAndDequantizeV3(input=x, input_min=-1.0, input_max=1.0, num_bits=4),
        ]

    x = noise(20, 2)
    x[3, 0] = x[7, 1] = np.nan
    check(function, x)


@pytest.mark.parametrize("q", [faked, scaled])
@pytest.mark.parametrize("first", [np.nan, -1.0])
def test_a_nan_cannot_enter_an_integer_product(q, first):
    def function(x):
        return q(tf.sqrt(q(x, -2.0, 3.0)), 0.0, 2.0) @ faked_weights(noise(2, 4))

    x = np.float32([[first, 1]])
    assert products(function, x) == {"integer_matmul": 1}
    with pytest.raises(ferrule.InputError, match="a NaN has reached a fake quantisation"):
        compiled(function, x)(x)


def test_only_the_first_layer_looks_for_nans():
    def function(x):
        for _ in range(3):
            x = tf.nn.relu(faked(x, -2.0, 3.0) @ faked_weights(noise(4, 4)) + noise(4))
        return x

    graph = ferrule.import_model(traced(function, noise(2, 4)))
    assert sum(node.op.name == "reduce" for node in graph.body.walk()) == 1


def test_a_layer_that_keras_has_quantised():
    layer = keras.layers.Dense(6)
    layer.build((3, 7))
    layer.quantize("int8")
    assert products(layer, noise(3, 7)) == {"integer_matmul": 1}


@pytest.mark.parametrize(
    ("bits", "product"), [(4, "integer_matmul"), (8, "integer_matmul"), (9, "packed_matmul")]
)
def test_only_levels_that_fit_a_byte_are_multiplied_as_integers(bits, product):
    def function(x):
        return faked(x, -2.0, 3.0, num_bits=bits) @ faked_weights(noise(7, 4))

    check(function, noise(3, 7))
    assert products(function, noise(3, 7)) == {product: 1}


@pytest.mark.parametrize(
    "fake",
    [
        faked,
        Q.fake_quant_with_min_max_args,
        lambda x, low, high, **options: Q.fake_quant_with_min_max_vars_per_channel(
            x, [low], [high], **options
        ),
    ],
    ids=["vars", "args", "per channel"],
)
def test_ties_and_extremes_keep_their_levels(fake):
    def function(x):
        return [
            fake(x, *range_, num_bits=bits, narrow_range=narrow)
            for range_ in [(-32.0, 31.75), (0.0, 63.75), (-63.75, -1.0)]
            for bits, narrow in [(2, True), (8, False), (16, False), (16, True)]
        ]

    check(function, TIES[:, None], rtol=0, atol=0)


@pytest.mark.parametrize("mode", ["HALF_TO_EVEN", "HALF_UP"])
def test_both_ways_to_round_a_tie(mode):
    def function(x):
        return Q.quantize_and_dequantize_v2(x, -32.0, 31.75, range_given=True, round_mode=mode)

    check(function, TIES, rtol=0, atol=0)
