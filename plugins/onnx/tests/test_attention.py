import functools

import numpy as np
import pytest
from onnx import TensorProto, helper

import ferrule
from ferrule.testing import noise
from harness import Const, check, run_onnx_reference, single_node

by_reference = functools.partial(check, oracle=run_onnx_reference)
microsoft = functools.partial(check, domain="com.microsoft")

Q, K, V = noise(2, 6, 3, 4), noise(2, 2, 5, 4), noise(2, 2, 5, 7)
PAST = noise(2, 2, 3, 4), noise(2, 2, 3, 7)
FREE = {"in0": [None] * 4, "in1": [None] * 4}


@pytest.mark.parametrize("heads", [1, 2, 6])
def test_query_heads_share_key_heads(heads):
    key, value = noise(2, heads, 5, 4), noise(2, heads, 5, 7)
    check("Attention", Q, key, value, noise(2, 6, 3, 5), opset=23, free=FREE)


def test_heads_packed_in_the_last_axis():
    operands = noise(2, 3, 24), noise(2, 5, 8), noise(2, 5, 14), noise(3, 8), *PAST
    check("Attention", *operands, q_num_heads=6, kv_num_heads=2, scale=0.3, outputs=3, opset=23)


@pytest.mark.parametrize(
    "mask", [None, noise(8), noise(3, 6), noise(6, 3, 8) > -0.5, noise(2, 1, 3, 4) > 0]
)
@pytest.mark.parametrize(
    "window", [{}, {"is_causal": 1, "left_window_size": 1}, {"right_window_size": 2}]
)
def test_masks_and_windows_after_a_cache(mask, window):
    by_reference("Attention", Q, K, V, mask, *PAST, outputs=3, opset=25, **window)


@pytest.mark.parametrize("window", [{}, {"is_causal": 1}, {"left_window_size": 0}])
def test_a_padded_cache(window):
    by_reference("Attention", Q, K, V, None, None, None, np.int64([1, 4]), opset=25, **window)


@pytest.mark.parametrize("mode", range(4))
def test_capped_scores_at_each_stage(mode):
    mask = np.array([[1, 0, 1, 1, 0], [0, 0, 0, 0, 0], [0, 1, 1, 1, 1]], bool)
    attributes = {"softcap": 0.7, "qk_matmul_output_mode": mode, "opset": 24}
    if mode == 0:  # the reference evaluator caps this stage, which the specification calls raw
        attributes["softcap"] = 0.0
    by_reference("Attention", Q, K, V, mask, outputs=4, free=FREE, **attributes)


def test_softmax_precision():
    by_reference("Attention", Q, K, V, softmax_precision=TensorProto.DOUBLE, opset=23)
    model, feeds = single_node(
        "Attention",
        Q,
        K,
        V,
        softmax_precision=TensorProto.FLOAT16,
        qk_matmul_output_mode=3,
        outputs=4,
        opset=23,
    )
    weights = ferrule.compile(model).run(feeds)["out3"]
    np.testing.assert_array_equal(weights, weights.astype(np.float16))
    np.testing.assert_allclose(weights, run_onnx_reference(model, feeds)[3], atol=2e-3)


def test_a_nan_in_the_data_is_not_taken_for_a_masked_row():
    query, mask = Q.copy(), np.array([[1] * 5, [0] * 5, [1] * 5], bool)
    query[0, 1, 0, 2] = np.nan
    model, feeds = single_node("Attention", query, K, V, mask, opset=24)
    result = ferrule.compile(model).run(feeds)["out0"]
    assert np.isnan(result).sum() == np.isnan(result[0, 1, 0]).sum() == 7
    assert not result[:, :, 1].any()


@pytest.mark.parametrize(
    ("operands", "message"),
    [
        ((noise(2, 5, 3, 4), K, V), "5 query heads cannot share 2"),
        ((noise(2, 3, 8), K, V), "cannot split"),
        ((Q, K, V, noise(3, 6)), "too long"),
        ((Q, K, V, None, PAST[0]), "go together"),
    ],
)
def test_operands_that_do_not_fit_are_refused(operands, message):
    with pytest.raises(ferrule.ModelError, match=message):
        ferrule.compile(single_node("Attention", *operands, opset=23)[0])


def modifier(op_type):
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in "xy")
    return helper.make_graph([helper.make_node(op_type, ["x"], ["y"])], op_type, [x], [y])


@pytest.mark.parametrize("mods", [{}, {"score_mod": modifier("Sin"), "prob_mod": modifier("Sqrt")}])
def test_flex_attention(mods):
    by_reference("FlexAttention", Q, K, V, domain="ai.onnx.preview", opset=25, scale=0.8, **mods)


@pytest.mark.parametrize("interleaved", [0, 1])
@pytest.mark.parametrize("width", [0, 4])
def test_rotary_embedding(interleaved, width):
    attributes = {"interleaved": interleaved, "rotary_embedding_dim": width, "opset": 23}
    half, places = (width or 10) // 2, np.int64([[8, 0, 3], [1, 1, 6]])
    caches = noise(9, half), noise(9, half, seed=1)
    check("RotaryEmbedding", noise(2, 4, 3, 10), *caches, places, **attributes)
    rows = [cache[places] for cache in caches]
    check("RotaryEmbedding", noise(2, 3, 40), *rows, num_heads=4, **attributes)


@pytest.mark.parametrize("length", [1, 9])
@pytest.mark.parametrize("past", [None, noise(2, 3, 6)])
def test_causal_convolution(length, past):
    operands = noise(2, 3, length), Const(noise(3, 1, 4)), noise(3), past
    by_reference(
        "CausalConvWithState", *operands, dilation=2, activation="silu", outputs=2, opset=29
    )


@pytest.mark.parametrize("opset", [27, 29])
def test_linear_attention(opset):
    state, decay, rate = noise(2, 2, 3, 4), -np.abs(noise(2, 5, 6)), np.abs(noise(2, 5, 2)) / 4
    operands = noise(2, 5, 12), noise(2, 5, 6), noise(2, 5, 8), state, decay, rate
    attributes = {"q_num_heads": 4, "kv_num_heads": 2, "scale": 0.4, "opset": opset}
    by_reference("LinearAttention", *operands, outputs=2, **attributes)


class TestMicrosoft:
    X, WEIGHTS, BIAS = noise(2, 5, 7), Const(noise(7, 36) / 3), Const(noise(36))
    MASKS = (
        None,
        np.int32([3, 5]),
        np.int32([4, 5, 1, 2]),
        np.int32([[1, 1, 0, 1, 0], [1, 1, 1, 1, 1]]),
        np.int32(noise(2, 5, 5) > -0.5),
    )

    @pytest.mark.parametrize("mask", MASKS)
    @pytest.mark.parametrize("causal", [0, 1])
    def test_attention(self, mask, causal):
        attributes = {"num_heads": 3, "unidirectional": causal, "mask_filter_value": -2.0}
        microsoft("Attention", self.X, self.WEIGHTS, self.BIAS, mask, **attributes)

    def test_attention_with_a_cache(self):
        mask, past = np.int32(noise(2, 7) > -1), noise(2, 2, 3, 2, 4)
        operands = self.X, self.WEIGHTS, self.BIAS, mask, past
        microsoft("Attention", *operands, num_heads=3, unidirectional=1, outputs=2)

    def test_attention_with_a_bias_and_wider_values(self):
        operands = self.X, self.WEIGHTS, self.BIAS, None, None, noise(1, 3, 5, 5)
        microsoft("Attention", *operands, num_heads=3, qkv_hidden_sizes=[9, 9, 18], scale=0.2)

    def test_quantized_attention(self):
        x, weights = np.uint8(np.abs(self.X) * 60), Const(noise(7, 36) * 15, np.int8)
        scales = np.float32(0.02), np.abs(noise(36)) / 40
        operands = x, weights, self.BIAS, *scales, self.MASKS[1], np.uint8(50), np.int8(3)
        microsoft("QAttention", *operands, num_heads=3, unidirectional=1)

    @pytest.mark.parametrize("mask", [None, np.int32([3, 5]), MASKS[3], MASKS[4][:, :3]])
    def test_cross_attention(self, mask):
        operands = (
            noise(2, 3, 8),
            noise(2, 5, 8),
            noise(2, 5, 6),
            noise(22),
            mask,
            noise(2, 1, 3, 5),
        )
        microsoft("MultiHeadAttention", *operands, num_heads=2, scale=0.4, mask_filter_value=-3.0)

    def test_keys_that_are_already_heads_get_no_bias(self):
        operands = noise(2, 3, 8), K, noise(2, 2, 5, 4, seed=1), noise(24)
        microsoft("MultiHeadAttention", *operands, num_heads=2)

    @pytest.mark.parametrize("length", [1, 4])
    def test_causal_heads_with_a_cache(self, length):
        fresh = [noise(2, length, 8, seed=seed) for seed in range(3)]
        operands = *fresh, noise(24), None, None, PAST[0], noise(2, 2, 3, 4, seed=1)
        microsoft("MultiHeadAttention", *operands, num_heads=2, unidirectional=1, outputs=3)

    @pytest.mark.parametrize("mode", ["do_rotary", "past_present_share_buffer"])
    def test_other_modes_are_refused_by_name(self, mode):
        node = {"domain": "com.microsoft", "num_heads": 3, mode: 1}
        with pytest.raises(ferrule.UnsupportedError, match=mode):
            ferrule.compile(single_node("Attention", self.X, self.WEIGHTS, **node)[0])
