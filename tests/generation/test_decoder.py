"""Feeding, rewinding and generating, against the reference's scores for the whole text."""

import pickle

import numpy as np
import pytest

import ferrule
from ferrule import InputError, UnsupportedError, ops
from ferrule.generation import language_model
from ferrule.ir import FLOAT32, INT32, INT64, TensorType
from generation import language_models
from generation.language_models import (
    CONTEXT,
    TEXT,
    VOCABULARY,
    assert_scores,
    scores_of,
    summing,
    transformer,
)
from runtime.state_cases import LENGTH, PAST, graph_of


def decoder_of(graph, **options):
    return ferrule.Decoder(ferrule.compile(graph, state="auto", **options))


@pytest.fixture(scope="module")
def model():
    return ferrule.compile(transformer(), state="auto")


@pytest.fixture(scope="module")
def expected():
    return scores_of(transformer(), TEXT)


@pytest.mark.parametrize("opt_level", [0, 2])
def test_feeds_and_rewinds(opt_level):
    language_models.check_feeds_and_rewinds(opt_level=opt_level)


@pytest.mark.parametrize("form", [{"dtype": INT32}, {"batch": 1}, {"batch": 1, "length": 1}])
def test_other_forms_of_the_inputs(form, expected):
    decoder = decoder_of(transformer(**form))
    assert_scores(decoder.feed(np.array(TEXT[:5])), expected[4])
    decoder.rewind(3)
    assert_scores(decoder.feed(iter(TEXT[3:9])), expected[8])


def test_a_saved_model_decodes(model, expected, tmp_path):
    model.save(tmp_path / "m.ferrule")
    assert_scores(ferrule.Decoder(ferrule.load(tmp_path / "m.ferrule")).feed(TEXT), expected[-1])


def test_a_long_prompt_goes_in_chunks_and_fails_as_a_whole(expected, monkeypatch):
    monkeypatch.setattr(language_model, "_CHUNK", 16)
    decoder = decoder_of(transformer(context_length="1000"))
    decoder.feed(TEXT[:3])
    with pytest.raises(InputError, match="out of range"):  # of the table of positions
        decoder.feed(TEXT)
    assert_scores(decoder.feed(TEXT[3:100]), expected[99])


@pytest.mark.parametrize("from_data", [False, True])
def test_a_prompt_goes_whole_if_its_length_scales_the_angles(from_data, monkeypatch):
    def step(tokens, positions, past):
        length = (
            ops.reduce("max", positions, [1]) + 1 if from_data else ops.from_dims(PAST + LENGTH)
        )
        angles = ops.cast(positions, FLOAT32) / ops.cast(length, FLOAT32)
        present = ops.concat([past, ops.sin(angles)], 1)
        total = ops.reduce("sum", present, [1]) + ops.cast(tokens, FLOAT32)
        return {"logits": ops.reshape(total, (1, LENGTH, 1)), "present": present}

    monkeypatch.setattr(language_model, "_CHUNK", 4)
    ids = TensorType(INT64, (1, LENGTH))
    decoder = decoder_of(graph_of(step, input_ids=ids, position_ids=ids, past=(1, PAST)))
    assert decoder.feed([0] * 10) == pytest.approx([np.sin(np.arange(10) / 10).sum()])


@pytest.mark.parametrize(
    ("tokens", "message"),
    [
        ([], "the prompt is empty"),
        ([1, VOCABULARY], f"token {VOCABULARY} is outside the vocabulary"),
        ([-1, 1], "token -1 is outside"),
        ([2**70], "is outside"),
        ([1.0], "flat list of integers"),
        ([[1]], "flat list of integers"),
        (3, "flat list of integers"),
        (b"text", "a tokenizer must split"),
        (TEXT[:-3], f"a text of {CONTEXT + 1} tokens is past the model's context of {CONTEXT}"),
    ],
)
def test_bad_tokens_leave_the_decoder_as_it_was(model, expected, tokens, message):
    decoder = ferrule.Decoder(model)
    decoder.feed(TEXT[:4])
    for call in (decoder.feed, decoder.generate):
        with pytest.raises(InputError, match=message):
            call(tokens)
    assert_scores(decoder.feed(TEXT[4:]), expected[-1])


@pytest.mark.parametrize("length", [-1, 3, 1.0, None, True])
def test_rewinding_to_no_length_of_the_text(model, length):
    decoder = ferrule.Decoder(model)
    decoder.feed(TEXT[:2])
    with pytest.raises(InputError):
        decoder.rewind(length)
    assert decoder.tokens == TEXT[:2]


def test_a_model_that_cannot_go_back_says_so():
    decoder, expected = decoder_of(summing()), scores_of(summing(), TEXT)
    decoder.feed(TEXT[:5])
    with pytest.raises(UnsupportedError, match="cannot go back, since its state 'past'"):
        decoder.rewind(4)
    decoder.rewind(5)
    assert_scores(decoder.feed(TEXT[5:7]), expected[6])
    decoder.reset()
    assert_scores(decoder.feed(TEXT[:2]), expected[1])


@pytest.mark.parametrize("make", [transformer, summing])
def test_greedy_tokens_are_the_likeliest_and_join_the_text(make):
    decoder = decoder_of(make())
    text = TEXT[:6] + list(decoder.generate(TEXT[:6], 40))
    assert decoder.tokens == text
    expected = scores_of(make(), [*text, 1])
    assert text[6:] == expected[5:45].argmax(-1).tolist()
    assert_scores(decoder.feed([1]), expected[-1])


def test_generating_stops_at_an_end_token(model):
    free = list(ferrule.Decoder(model).generate(TEXT[:6], 30))
    ended = free[: free.index(free[9]) + 1]
    decoder = decoder_of(transformer(eos_token_id=f"[{free[9]}]"))
    assert list(decoder.fork().generate(TEXT[:6], 30)) == ended
    assert list(decoder.fork().generate(TEXT[:6], 30, stop=[])) == free
    assert list(decoder.generate(TEXT[:6], 30, stop=[free[0]])) == free[:1]


def test_generating_up_to_the_context(model):
    decoder = ferrule.Decoder(model)
    assert len(list(decoder.generate(TEXT[:-5]))) == 5
    decoder.rewind(CONTEXT - 6)
    with pytest.raises(InputError, match="past the model's context"):
        list(decoder.generate([1], 6))
    assert len(decoder.tokens) == CONTEXT


def test_generating_ends_when_the_decoder_is_changed(model):
    decoder = ferrule.Decoder(model)
    tokens = decoder.generate(TEXT[:3])
    text = [*TEXT[:3], next(tokens), next(tokens), 7]
    assert_scores(decoder.feed([7]), scores_of(transformer(), text)[-1])
    with pytest.raises(InputError, match="changed while it was generating"):
        next(tokens)


def test_what_is_no_language_model_is_refused(model):
    tokens = TensorType(INT64, (1, LENGTH))
    odd = graph_of(
        lambda x, y, h: {"logits": h, "present": h}, input_ids=tokens, y=(), past=(1, 1, 3)
    )
    with pytest.raises(UnsupportedError, match="cannot make input 'y'"):
        decoder_of(odd)
    with pytest.raises(InputError, match="state='auto'"):
        ferrule.Decoder(ferrule.compile(transformer()))
    with pytest.raises(InputError, match="takes 'input_ids'"):
        decoder_of(graph_of(lambda h: {"logits": h, "present": h}, past=(1, 1, 3)))
    with pytest.raises(InputError, match="takes a compiled Model"):
        ferrule.Decoder("model.onnx")
    with pytest.raises(ferrule.ModelError, match="'eos_token_id' must hold integers"):
        decoder_of(transformer(eos_token_id="</s>"))
    with pytest.raises(UnsupportedError, match="cannot be pickled"):
        pickle.dumps(ferrule.Decoder(model))
