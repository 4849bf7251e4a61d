"""The operators of ONNX Runtime GenAI's language models, against ONNX Runtime."""

import numpy as np
import pytest

import ferrule
from ferrule.testing import noise
from harness import Const, check, check_model, run_ort, single_node

ANGLES = noise(20, 16) * 3


def caches(pairs):
    return [Const(function(ANGLES[:, :pairs])) for function in (np.cos, np.sin)]


def grouped(past, fresh, *more, batch=1, packed=False, lengths=None, total=None, **attributes):
    total = past + fresh if total is None else total
    operands = [noise(batch, fresh, heads * 32) for heads in (6, 2, 2)]
    operands[2] = operands[2][:, ::-1] * 2
    if packed:
        operands = [np.concatenate(operands, 2), None, None]
    operands += [noise(batch, 2, past, 32), noise(batch, 2, past, 32) + 1]
    operands += [np.int32(lengths or [total] * batch) - 1, np.int32(total), *more]
    attributes |= {"num_heads": 6, "kv_num_heads": 2, "domain": "com.microsoft", "outputs": 3}
    return single_node("GroupQueryAttention", *operands, **attributes)


@pytest.mark.parametrize(("past", "fresh", "batch"), [(0, 11, 2), (7, 1, 2), (7, 3, 1)])
@pytest.mark.parametrize(
    ("more", "attributes"),
    [
        ([], {"scale": 0.3, "softcap": 1.5}),
        ([], {"local_window_size": 3, "smooth_softmax": 1}),
        ([], {"causal": 0}),
        (caches(16), {"do_rotary": 1, "packed": True}),
        (caches(8), {"do_rotary": 1, "rotary_interleaved": 1}),
        ([None] * 4 + [noise(6)], {}),
    ],
)
def test_group_query_attention(past, fresh, batch, more, attributes):
    check_model(*grouped(past, fresh, *more, batch=batch, **attributes), atol=1e-5)


@pytest.mark.parametrize("past", [0, 7])
def test_positions_and_a_bias(past):
    more = *caches(16), np.int64([[5, 2, 9]]), noise(1, 6, 3, past + 3)
    check_model(*grouped(past, 3, *more, do_rotary=1, local_window_size=4), atol=1e-5)


def test_a_padded_prompt_gives_the_rows_that_are_no_padding():
    model, feeds = grouped(0, 5, batch=2, lengths=[5, 3])
    ours, theirs = ferrule.compile(model).run(feeds)["out0"], run_ort(model, feeds)[0]
    np.testing.assert_allclose(ours[0], theirs[0], atol=1e-5)
    np.testing.assert_allclose(ours[1, :3], theirs[1, :3], atol=1e-5)


@pytest.mark.parametrize(
    ("node", "message"),
    [
        (lambda: grouped(7, 1, batch=2, lengths=[8, 5]), "padded cache"),
        (lambda: grouped(7, 1, total=4), "room to spare"),
        (lambda: grouped(20, 1, *caches(16), do_rotary=1), "20 positions"),
        (lambda: grouped(7, 1, local_window_size=3, sliding_window_cache=1), "windowed_kv_cache"),
    ],
)
def test_a_cache_that_is_not_simply_appended_to_is_refused(node, message):
    model, feeds = node()
    with pytest.raises(ferrule.FerruleError, match=message):
        ferrule.compile(model).run(feeds)


@pytest.mark.parametrize("positions", [np.int64([4]), np.int64([[3, 0, 19], [7, 8, 9]])])
@pytest.mark.parametrize(
    ("shape", "pairs", "attributes"),
    [
        ((2, 3, 64), 16, {}),
        ((2, 4, 3, 32), 16, {"interleaved": 1, "scale": 2.0}),
        ((2, 3, 64), 5, {"num_heads": 2, "rotary_embedding_dim": 10}),
    ],
)
def test_rotary_embedding(positions, shape, pairs, attributes):
    operands = noise(*shape), positions, *caches(pairs)
    check("RotaryEmbedding", *operands, domain="com.microsoft", **attributes)
