import numpy as np
import pytest

from ferrule import ops
from passes.support import build, optimize_and_compare

QUERY, KEY, VALUE = ["b", "h", "m", 4], ["b", "h", "n", 4], ["b", "h", "n", 6]


def swap(x):
    return ops.move_axis(x, -1, -2)


def swap_in_three_axes(x):
    b, h, n, d = x.shape
    return ops.reshape(swap(ops.reshape(x, [-1, n, d])), [b, h, d, n])


def attend(scores, value):
    return ops.matmul(ops.softmax(scores), value)


@pytest.mark.parametrize(
    "scores",
    [
        lambda q, k: ops.matmul(q, swap(k)),
        lambda q, k: ops.matmul(q, swap(k)) / 3,
        lambda q, k: 0.3 * ops.matmul(q, swap(k)),
        lambda q, k: ops.matmul(q / 3, swap(k)),
        lambda q, k: ops.matmul(q, swap(k * 0.3)),
        lambda q, k: ops.matmul(q * 0.7, swap_in_three_axes(k) * 0.6) / 2,
    ],
)
def test_the_scale_may_stand_anywhere(optimized, scores):
    assert optimized(lambda q, k, v: attend(scores(q, k), v), QUERY, KEY, VALUE) == ["attention"]


def test_a_scaled_float16_operand_keeps_its_rounding():
    def model(q, k, v):
        return ops.attention(q / 0.35, k * 0.7, v, scale=1)

    optimize_and_compare(build(model, QUERY, KEY, VALUE, dtype=np.float16), exact=True)


@pytest.mark.parametrize("bias", [[], ["n"], ["m", 1], ["b", 1, 1, "n"], [2, 1, "h", "m", "n"]])
@pytest.mark.parametrize("stretched", [False, True])
def test_a_bias_of_any_shape(optimized, bias, stretched):
    def model(q, k, v, bias):
        scores = ops.matmul(q, swap(k)) * 0.5
        if stretched:
            bias = ops.broadcast_to(bias, ops.broadcast_shapes(bias.shape, scores.shape))
        return attend(bias + scores, v)

    assert optimized(model, QUERY, KEY, VALUE, bias) == ["attention"]


def test_a_bias_and_a_mask(optimized):
    def model(q, k, v, bias, mask):
        return attend(ops.matmul(q, swap(k)) + bias + mask, v)

    names = optimized(model, QUERY, KEY, VALUE, ["h", "m", "n"], ["b", 1, 1, "n"])
    assert names == ["add", "attention"]


def test_a_given_attention_loses_the_broadcast_of_its_bias(cleaned):
    def model(q, k, v, bias):
        return ops.attention(q, k, v, ops.broadcast_to(bias, [*q.shape[:3], k.shape[2]]), scale=1)

    assert cleaned(model, QUERY, KEY, VALUE, ["n"]) == ["attention"]


def test_heads_may_share_a_key_that_comes_transposed(optimized):
    def model(q, k, v):
        return attend(ops.matmul(q, k), v)

    assert optimized(model, QUERY, ["b", 1, 4, "n"], ["n", 6]) == ["transpose", "attention"]


@pytest.mark.parametrize("clears", [False, True])
def test_a_fully_masked_row(optimized, clears):
    def model(q, k, v):
        mask = ops.constant([[0], [-np.inf], [0], [0]], q.dtype)
        weights = ops.softmax(ops.matmul(q, swap(k)) + mask)
        return ops.matmul(ops.where(ops.is_nan(weights), 0, weights) if clears else weights, v)

    assert optimized(model, ["b", "h", 4, 4], KEY, VALUE) == ["attention"]


@pytest.mark.parametrize("permutation", [(0, 1, 2), (1, 0, 2), (2, 1, 0), (1, 2, 0)])
def test_another_permutation_of_the_key_is_kept(optimized, permutation):
    def model(q, k, v):
        return attend(ops.matmul(q, ops.transpose(k, permutation)), v)

    assert optimized(model, *[["n", "n", "n"]] * 3) == ["transpose", "attention"]


@pytest.mark.parametrize(
    "function",
    [
        lambda s, v: ops.matmul(ops.softmax(s, 0), v),
        lambda s, v: ops.matmul(ops.log_softmax(s), v),
        lambda s, v: ops.matmul(v, ops.softmax(s)),
        lambda s, v: [p := ops.softmax(s), ops.matmul(p, v)],
        lambda s, v: [s, attend(s, v)],
        lambda s, v: attend(2 / s, v),
        lambda s, v: attend(s * 0, v),
        lambda s, v: attend(s * np.inf, v),
        lambda s, v: attend((s + v) * 2, v),
        lambda s, v: attend(s * v, v),
        lambda s, v: attend(ops.where(v > 0, s, -np.inf), v),
        lambda s, v: ops.matmul(ops.where(ops.is_nan(p := ops.softmax(s)), 1, p), v),
        lambda s, v: ops.matmul(ops.where(ops.is_nan(v), 0, ops.softmax(s)), v),
    ],
)
def test_look_alikes_stay(optimized, function):
    names = optimized(lambda q, k, v: function(ops.matmul(q, swap(k)), v), *[["n", "n"]] * 3)
    assert "attention" not in names


@pytest.mark.parametrize(("query", "key"), [("one", "n"), ("m", "one")])
def test_a_bias_that_stretches_the_scores_stays(optimized, query, key):
    def model(q, k, v, bias):
        return attend(ops.matmul(q, swap(k)) + bias, v)

    assert "attention" not in optimized(model, [query, 4], [key, 4], ["n", 6], ["m", "n"])


def test_a_mask_whose_length_has_its_own_name():
    def model(q, k, v, mask):
        return attend(ops.matmul(q, swap(k)) + mask, v)

    assert optimize_and_compare(build(model, QUERY, KEY, VALUE, ["one"])) == ["attention"]
