"""Exported language models through a decoder: merged branches, and the files beside a model."""

import json

import numpy as np
import onnx
import onnxruntime
import pytest

import ferrule
from ferrule.testing import assert_close, noise
from harness import parse_model

TEXT = [3, 1, 4, 1, 5, 2, 6, 5, 3, 5]

# Each position's scores are a function of the sum of the keys that it may see.
BRANCH = """{0} () => (float[] {0}_scores, float[] {0}_keys) {{
    {0}_new = Gather(table, input_ids)
    {0}_keys = {1}
    {0}_positions = Cast<to = 1>(attention_mask)
    {0}_counts = CumSum({0}_positions, one)
    {0}_length = Shape<start = 1>(input_ids)
    {0}_start = Neg({0}_length)
    {0}_last = Slice({0}_counts, {0}_start, far, ones)
    {0}_queries = Transpose({0}_last)
    {0}_mask = {2}({0}_counts, {0}_queries)
    {0}_weights = Cast<to = 1>({0}_mask)
    {0}_sums = MatMul({0}_weights, {0}_keys)
    {0}_scores = Tanh({0}_sums)
}}"""


def merged(*, masks_later_steps=True):
    first = BRANCH.format("first", "Identity(first_new)", "LessOrEqual")
    mask = "LessOrEqual" if masks_later_steps else "Min"
    later = BRANCH.format("later", "Concat<axis = 1>(past, later_new)", mask)
    if not masks_later_steps:
        later = later.replace("Cast<to = 1>(later_mask)", "Sign(later_mask)")
    model = parse_model(f"""
        merged (int64[1, n] input_ids, int64[1, total] attention_mask, float[1, seen, 7] past,
                bool[1] use_cache_branch) => (float[1, n, 7] logits, float[1, total, 7] present)
        <int64 one = {{1}}, int64[1] ones = {{1}}, int64[1] far = {{1000}}> {{
            logits, present = If<then_branch = {later}, else_branch = {first}>(use_cache_branch)
        }}
    """)
    model.graph.initializer.append(onnx.numpy_helper.from_array(noise(7, 7) / 3, "table"))
    return model


def feeds(tokens, total, flag):
    return {
        "input_ids": np.array([tokens]),
        "attention_mask": np.ones((1, total), np.int64),
        "use_cache_branch": np.array([flag]),
    }


@pytest.mark.parametrize("masks", [True, False])
def test_a_merged_export_is_decoded(masks):
    source = merged(masks_later_steps=masks)
    whole = feeds(TEXT, len(TEXT), False) | {"past": noise(1, 0, 7)}
    expected = onnxruntime.InferenceSession(source.SerializeToString()).run(None, whole)[0][0]
    decoder = ferrule.Decoder(ferrule.compile(source, state="auto"))
    for start, end in (0, 4), (4, 5), (5, 10):
        assert_close(decoder.feed(TEXT[start:end]), expected[end - 1])
    if masks:  # only a cache that is appended to in place can go back
        decoder.rewind(2)
        assert_close(decoder.feed(TEXT[2:7]), expected[6])


def test_the_first_branch_is_not_taken_for_the_other_once_there_is_a_cache():
    session = ferrule.compile(merged(), state="auto").session()
    session.run(feeds([1, 2], 2, False))
    with pytest.raises(ferrule.InputError, match="use_cache_branch must be true"):
        session.run(feeds([1], 3, False))


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (
            {"onnx/genai_config.json": {"model": {"eos_token_id": 2, "context_length": 9}}},
            {"eos_token_id": "[2]", "context_length": "9"},
        ),
        (
            {
                "generation_config.json": {"eos_token_id": [4, 5]},
                "config.json": {"eos_token_id": 4, "n_positions": 8, "_name_or_path": "acme/lm"},
            },
            {"eos_token_id": "[4, 5]", "context_length": "8", "tokenizer": "acme/lm"},
        ),
        ({"config.json": {"eos_token_id": "x", "n_positions": -1, "_name_or_path": "/a/b"}}, {}),
        ({"config.json": 3}, {}),
    ],
)
def test_metadata_comes_from_the_files_beside_a_model(files, expected, tmp_path):
    (path := tmp_path / "onnx/model.onnx").parent.mkdir()
    onnx.save(merged(), path)
    for name, content in files.items():
        (tmp_path / name).write_text(json.dumps(content))
    assert ferrule.import_model(path, state="auto").metadata == expected
    assert ferrule.import_model(path).metadata == {}
