"""The `state` option: inputs with defaults, and key-value caches as exporters name them."""

import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto, helper

import ferrule
from ferrule.testing import assert_close, noise
from harness import IR_VERSION, parse_model

WITH_A_DEFAULT = """
    total (float[2] x, float[2] {0}) => (float[2] y, float[2] {1}) <float[2] {0} = {{10, 20}}> {{
        {1} = Add({0}, x)
        y = Neg({1})
    }}
"""


@pytest.mark.parametrize(
    ("names", "state"), [(("h", "hn"), {"h": "hn"}), (("past_0", "present_0"), "auto")]
)
def test_state_starts_from_its_initializer(names, state, tmp_path):
    source, x = parse_model(WITH_A_DEFAULT.format(*names)), np.ones(2, np.float32)
    assert [port.name for port in ferrule.compile(source).inputs] == ["x"]
    model = ferrule.compile(source, state=state)
    model.save(tmp_path / "model.ferrule")
    for session in model.session(), ferrule.load(tmp_path / "model.ferrule").session():
        assert [session(x).tolist() for _ in range(2)] == [[-11, -21], [-12, -22]]
        session.reset()
        assert session(x).tolist() == [-11, -21]


def declared(name, *shape, dtype=TensorProto.FLOAT):
    return helper.make_tensor_value_info(name, dtype, shape)


def attention(past, present):
    """It appends to both caches, and masks all the positions so far."""
    pairs = zip(past, present, strict=True)
    return [
        helper.make_node("Unsqueeze", ["x", "one"], ["heads"]),
        *(helper.make_node("Concat", [old, "heads"], [new], axis=2) for old, new in pairs),
        helper.make_node("Transpose", present[:1], ["keys"], perm=[0, 1, 3, 2]),
        helper.make_node("MatMul", ["heads", "keys"], ["scores"]),
        helper.make_node("Cast", ["attention_mask"], ["mask"], to=TensorProto.FLOAT),
        helper.make_node("Einsum", ["scores", "mask"], ["masked"], equation="bhqk,bk->bhqk"),
        helper.make_node("MatMul", ["masked", present[1]], ["y"]),
    ]


@pytest.mark.parametrize("batch", [1, 3])
@pytest.mark.parametrize(
    ("past", "present", "total"),
    [
        ("past_key_values.0.{}", "present.0.{}", "past_sequence_length + 1"),
        ("past_key_values.11.decoder.{}", "present.11.decoder.{}", "past_sequence_length + 1"),
        ("past_key_values.0.{}", "present.0.{}", "total_sequence_length"),
        ("past_{}_self_0", "present_{}_self_0", "total_sequence_length"),
    ],
    ids=["optimum", "optimum-seq2seq", "genai", "genai-whisper"],
)
def test_a_cache_is_paired_and_starts_empty(past, present, total, batch):
    past, present = ([name.format(kind) for kind in ("key", "value")] for name in (past, present))
    inputs = [
        declared("x", "batch_size", "sequence_length", 16),
        declared("attention_mask", "batch_size", total, dtype=TensorProto.INT64),
        *(declared(name, "batch_size", 1, "past_sequence_length", 16) for name in past),
    ]
    outputs = [helper.make_value_info(name, helper.TypeProto()) for name in ("y", *present)]
    one = helper.make_tensor("one", TensorProto.INT64, [1], [1])
    source = helper.make_model(
        helper.make_graph(attention(past, present), "decoder", inputs, outputs, [one]),
        opset_imports=[helper.make_opsetid("", 21)],
        ir_version=IR_VERSION,
    )
    model = ferrule.compile(source, state="auto")
    assert [port.name for port in model.inputs] == ["x", "attention_mask"]
    session, oracle = model.session(), onnxruntime.InferenceSession(source.SerializeToString())
    cache, length = [np.zeros((batch, 1, 0, 16), np.float32)] * 2, 0
    for count in 4, 1, 1:
        length += count
        feeds = {
            "x": noise(batch, count, 16, seed=length),
            "attention_mask": np.ones((batch, length), np.int64),
        }
        expected, *cache = oracle.run(None, feeds | dict(zip(past, cache, strict=True)))
        assert_close(session.run(feeds)["y"], expected, atol=1e-4)
    assert_close([session.state[name] for name in past], cache)
