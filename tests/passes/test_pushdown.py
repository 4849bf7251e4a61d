import numpy as np
import pytest

import ferrule
from ferrule import InputError, ops
from ferrule.ir import evaluate
from passes.support import build, optimize_and_compare, weights

PRODUCTS = ("attention", "matmul")


def linear(x, seed):
    return ops.matmul(x, weights(6, 6, seed=seed) * 0.3) + weights(6, seed=seed)


def encoder_layer(x, bias=None):
    batch, length, _ = x.shape

    def heads(seed):
        return ops.transpose(ops.reshape(linear(x, seed), [batch, length, 2, 3]), [0, 2, 1, 3])

    mixed = ops.attention(heads(1), heads(2), heads(3), bias=bias, scale=0.5)
    y = linear(ops.reshape(ops.transpose(mixed, [0, 2, 1, 3]), x.shape), 4) + x
    return linear(ops.gelu(linear(ops.layer_norm(y, epsilon=1e-5), 5)), 6) + y


def at(x, index):
    return ops.gather(x, ops.constant(index), 1)


def rows_of_products(function, *shapes, symbolic=False):
    graph = build(function, *shapes, symbolic=symbolic)
    optimize_and_compare(graph)
    return [str(node.output.shape[-2]) for node in graph.body if node.op.name in PRODUCTS]


@pytest.mark.parametrize(
    ("choose", "rows"),
    [
        (lambda y: at(y, 0), 1),
        (lambda y: at(y, -1), 1),
        (lambda y: at(y, [2]), 3),
        (lambda y: at(y, -4), 4),
        (lambda y: ops.narrow(y, 1, 5, 2), 2),
        (lambda y: ops.narrow(y, 1, 1, 8), 9),
        (lambda y: ops.narrow(y, 1, 0, 3, 2), 9),
        (lambda y: ops.narrow(y, 2, 0, 2), 9),
        (lambda y: at(y, [0, 3, 1]), 9),
        (lambda y: (at(y, 0), ops.narrow(y, 1, 0, 1) * 2), 1),
        (lambda y: (at(y, 0), at(y, -1)), 9),
        (lambda y: (at(y, 0), y), 9),
        (lambda y: at(ops.softmax(y, 2), 0), 1),
        (lambda y: at(ops.softmax(y, 1), 0), 9),
        (lambda y: at(y - ops.mean(y, [1], keepdims=True), 0), 9),
        (lambda y: at(ops.reshape(y, [y.shape[0], 6, 9]), 0), 9),
        (lambda y: at(ops.concat([y, y * 2], 2), 0), 1),
        (lambda y: at(ops.concat([y, y * 2], 1), 0), 9),
    ],
)
def test_only_keys_and_values_are_computed_for_rows_that_are_not_read(choose, rows):
    found = rows_of_products(lambda x: choose(encoder_layer(x)), ["b", 9, 6])
    assert sorted(found) == sorted(["9", "9", *[str(rows)] * 5])


@pytest.mark.parametrize("bias", [["n"], ["n", 1], [2, "n", "n"]])
@pytest.mark.parametrize("index", [0, -1])
def test_a_bias_of_the_scores_follows_the_queries(bias, index):
    found = rows_of_products(
        lambda x, bias: at(encoder_layer(x, bias), index), ["b", "n", 6], bias, symbolic=True
    )
    assert sorted(found) == ["min(n, 1)"] * 5 + ["n"] * 2


def test_a_value_that_is_also_a_products_right_side_stays_whole():
    def gram(x):
        y = linear(x, 1)
        return at(ops.matmul(y, ops.transpose(y, [0, 2, 1])), 0)

    assert rows_of_products(gram, ["b", 9, 6]) == ["9", "1"]


def test_what_follows_another_kind_of_op_is_left_for_its_epilogue(optimized):
    def cropped(x):
        return ops.narrow(ops.relu(ops.conv(x, weights(2, 3, 3))), 2, 0, 2)

    assert optimized(cropped, ["b", 3, 12]) == ["conv", "maximum", "slice"]


@pytest.mark.parametrize("index", [0, 2, -1, -3])
def test_an_index_is_refused_at_the_same_lengths(index):
    graph = build(lambda x: at(encoder_layer(x), index), ["b", "n", 6])
    model = ferrule.compile(graph)
    for batch, length in [(0, 0), (2, 0), (2, 1), (1, 2), (2, 3), (3, 40)]:
        feeds = {"x0": np.random.default_rng(0).standard_normal((batch, length, 6), np.float32)}
        if batch and not -length <= index < length:
            with pytest.raises(InputError, match=f"index {index}"):
                model.run(feeds)
        else:
            expected = evaluate(graph, feeds)["y0"]
            np.testing.assert_allclose(model.run(feeds)["y0"], expected, rtol=1e-4, atol=1e-5)
