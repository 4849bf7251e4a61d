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


def sunk(scores, sink):
    joined = ops.concat([scores, ops.broadcast_to(sink, [*scores.shape[:-1], sink.shape[-1]])], -1)
    return ops.softmax(joined - ops.reduce("max", joined, [-1], keepdims=True))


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
        lambda s, v: attend(ops.where(v > 0, s, v), v),
        lambda s, v: attend(ops.where(v > 0, s, -9) + v, v),
        lambda s, v: attend(ops.where(v > 0, s, -9) * 2, v),
        lambda s, v: attend(ops.where(v > 1, -8, ops.where(v > 0, s, -9)), v),
        lambda s, v: attend(ops.tanh(s + v), v),
        lambda s, v: attend(ops.tanh(ops.tanh(s)), v),
        lambda s, v: attend(s + s, v),
        lambda s, v: attend(swap(s + v), v),
        lambda s, v: attend(s - ops.reduce("max", s, [0], keepdims=True), v),
        lambda s, v: attend(ops.cast(ops.cast(s, np.float16), np.float32), v),
        lambda s, v: ops.matmul(ops.narrow(sunk(s, ops.narrow(v, 1, 0, 1)), 1, 1, v.shape[0]), v),
        lambda s, v: ops.matmul(ops.narrow(sunk(s, v), 1, 0, v.shape[0]), v),
        lambda s, v: ops.matmul(ops.where(ops.is_nan(p := ops.softmax(s)), 1, p), v),
        lambda s, v: ops.matmul(ops.where(ops.is_nan(v), 0, ops.softmax(s)), v),
    ],
)
def test_look_alikes_stay(optimized, function):
    names = optimized(lambda q, k, v: function(ops.matmul(q, swap(k)), v), *[["n", "n"]] * 3)
    assert "attention" not in names


@pytest.mark.parametrize(("query", "key"), [("one", "n"), ("m", "one")])
def test_a_bias_may_stretch_the_queries_but_not_the_keys(optimized, query, key):
    def model(q, k, v, bias):
        return attend(ops.matmul(q, swap(k)) + bias, v)

    names = optimized(model, [query, 4], [key, 4], ["n", 6], ["m", "n"])
    assert ("attention" in names) == (query == "one")


def test_a_mask_whose_length_has_its_own_name():
    def model(q, k, v, mask):
        return attend(ops.matmul(q, swap(k)) + mask, v)

    assert optimize_and_compare(build(model, QUERY, KEY, VALUE, ["one"])) == ["attention"]


@pytest.mark.parametrize(
    "change",
    [
        lambda s, bias: ops.tanh(s * 0.5 / 3) * 3 + bias,
        lambda s, bias: ops.tanh(s),
        lambda s, bias: ops.where(bias > 0, s / 2 + bias, -np.inf),
        lambda s, bias: ops.where(bias > 1, -5, ops.where(bias > -1, s, -5)),
    ],
)
def test_caps_and_masks(optimized, change):
    def model(q, k, v, bias):
        return attend(change(ops.matmul(q, swap(k)), bias), v)

    names = optimized(model, QUERY, KEY, VALUE, ["m", "n"])
    assert names[-1] == "attention"
    assert {"matmul", "tanh", "where"}.isdisjoint(names)


def test_a_sink(optimized):
    def model(q, k, v, sink):
        return ops.matmul(ops.narrow(sunk(ops.matmul(q, swap(k)), sink), 3, 0, k.shape[2]), v)

    assert optimized(model, QUERY, KEY, VALUE, ["h", 1, 1]) == ["attention"]


def test_keys_may_come_first_in_the_product(optimized):
    def model(q, k, v):
        q, k, v = (ops.move_axis(x, 1, 2) for x in (q, k, v))
        weights = ops.softmax(ops.einsum("aecd,abcd->acbe", k, q * 0.5))
        return ops.einsum("acbe,aecd->abcd", weights, v)

    assert set(optimized(model, QUERY, KEY, VALUE)) == {"attention", "transpose"}


def test_heads_may_be_merged_with_the_batch_around_the_softmax(optimized):
    def model(q, k, v, mask):
        q3, k3, v3 = (ops.reshape(x, [-1, *x.shape[2:]]) for x in (q, k, v))
        scores = ops.reshape(ops.matmul(q3, swap(k3)), [*q.shape[:3], k.shape[2]])
        weights = ops.softmax(ops.where(mask > 0, scores, np.finfo(np.float32).min))
        return ops.matmul(ops.reshape(weights, [-1, *weights.shape[2:]]), v3)

    names = optimized(model, QUERY, KEY, VALUE, ["b", 1, "m", "n"])
    assert "attention" in names
    assert "broadcast" not in names


def test_a_float32_softmax_between_casts(optimized):
    def model(q, k, v):
        weights = ops.softmax(ops.cast(ops.matmul(q, swap(k)) * 0.25, np.float32))
        return ops.matmul(ops.cast(weights, np.float16), v)

    assert "attention" in optimized(model, QUERY, KEY, VALUE, dtype=np.float16)


def repeated(x, axis, at, times=3):
    wide = ops.broadcast_to(ops.unsqueeze(x, [at]), [*x.shape[:at], times, *x.shape[at:]])
    return ops.reshape(wide, [*x.shape[:axis], x.shape[axis] * times, *x.shape[axis + 1 :]])


@pytest.mark.parametrize(
    ("repeat", "is_shared"),
    [
        (lambda x: repeated(x, 1, 2), True),
        (lambda x: ops.move_axis(repeated(ops.move_axis(x, 1, 2), 2, 3), 2, 1), True),
        (lambda x: repeated(x, 1, 1), False),
        (lambda x: repeated(x, 1, 3), False),
    ],
)
def test_repeated_heads_are_shared(optimized, repeat, is_shared):
    def model(q, k, v, bias):
        return attend(ops.matmul(q, swap(repeat(k))) + bias, repeat(v))

    names = optimized(model, ["b", 6, "m", 4], *[["b", 2, "n", 4]] * 2, [6, 1, "n"])
    assert ("broadcast" not in names) == is_shared


@pytest.mark.parametrize("shape", [(4, 1), (2, 1, 4, 5)])
@pytest.mark.parametrize(("fill", "operands"), [(0.0, 3), (-0.0, 3), (-np.inf, 4)])
def test_a_bias_of_zeros_is_dropped(shape, fill, operands):
    def attend(query, key, value):
        bias = ops.constant(np.full(shape, fill, np.float32))
        return ops.attention(query, key, value, bias=bias, scale=0.5)

    graph = build(attend, [3, 4, 2], [3, 5, 2], [3, 5, 6])
    optimize_and_compare(graph)
    assert len(next(iter(graph.body)).inputs) == operands
