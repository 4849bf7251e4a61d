"""Prompt lookup saves steps where a text repeats, costs few elsewhere, and changes no token."""

import numpy as np
import pytest

import ferrule
from ferrule import ops
from ferrule.generation import decoder as decoding
from ferrule.generation.lookup import LONGEST_DRAFT, Lookup
from ferrule.ir import FLOAT32, INT64, TensorType
from generation.language_models import TEXT, assert_scores, scores_of, transformer
from runtime.state_cases import LENGTH, PAST, graph_of

SIZE = 11


def counting(shared=0.0):
    """It counts round, less surely as the text grows. With `shared`, a step's rows interact."""

    def step(tokens, past):
        present = ops.concat([past, ops.cast(tokens, FLOAT32)], 1)
        sums = ops.narrow(ops.cumulative("sum", present, 1), 1, PAST, LENGTH)
        scores = ops.gather(ops.constant(np.roll(np.eye(SIZE, dtype=FLOAT32), 1, 1)), tokens)
        scores *= ops.reshape(6 - sums / 256, (1, LENGTH, 1))
        mixed = scores + shared * ops.reduce("sum", scores, [1], keepdims=True)
        return {"logits": mixed, "present": present}

    return graph_of(step, input_ids=TensorType(INT64, (1, LENGTH)), past=(1, PAST))


@pytest.fixture
def steps(monkeypatch):
    """The number of tokens in each step."""
    sizes, step = [], decoding.last_scores

    def counted(session, inputs, count):
        sizes.append(inputs["input_ids"].size)
        return step(session, inputs, count)

    monkeypatch.setattr(decoding, "last_scores", counted)
    return sizes


@pytest.mark.parametrize("options", [{}, {"temperature": 1, "seed": 3}, {"stop": [9]}])
def test_a_text_that_repeats_takes_fewer_steps(options, steps):
    model, prompt = ferrule.compile(counting(), state="auto"), [*range(SIZE), *range(3)]
    plain = ferrule.Decoder(model)
    expected = list(plain.generate(prompt, 120, lookup=False, **options))
    assert steps[1:] == [1] * (len(expected) - 1)
    steps.clear()
    decoder = ferrule.Decoder(model)
    assert list(decoder.generate(prompt, 120, **options)) == expected
    assert max(steps[1:]) > 1
    assert len(steps) < max(len(expected) / 1.5, 8)
    assert_scores(decoder.feed([4]), plain.feed([4]))


def test_a_transformer_gives_the_same_tokens_wherever_it_is_left():
    model = ferrule.compile(transformer(), state="auto")
    expected = list(ferrule.Decoder(model).generate(TEXT[:20] * 2, 60, lookup=False))
    for count in (1, 17, 58, 60):
        decoder = ferrule.Decoder(model)
        tokens = decoder.generate(TEXT[:20] * 2, 60)
        assert [next(tokens) for _ in range(count)] == expected[:count]
        assert_scores(decoder.fork().feed([3]), scores_of(transformer(), [*decoder.tokens, 3])[-1])


def test_a_model_whose_rows_interact_gets_no_drafts(steps):
    model, prompt = ferrule.compile(counting(shared=0.01), state="auto"), [*range(SIZE)] * 2
    expected = list(ferrule.Decoder(model).generate(prompt, 40, lookup=False))
    steps.clear()
    assert list(ferrule.Decoder(model).generate(prompt, 40)) == expected
    assert sum(size > 1 for size in steps[1:]) == 1


def test_drafts_grow_with_hits_and_stop_with_misses():
    text = np.random.default_rng(0).integers(0, 3 * 10**6, 60).tolist()
    lookup = Lookup(text)
    assert lookup.draft(9) == []
    for token in text[:40]:
        lookup.append(token)
    assert lookup.draft(9) == text[40 : 40 + LONGEST_DRAFT]
    assert lookup.draft(2) == text[40:42]

    lookup, drafted = Lookup([0]), 0
    for token in np.random.default_rng(0).integers(0, 12, 2000).tolist():
        lookup.append(token)
        drafted += len(lookup.draft(9))
    assert drafted < 100


def test_a_short_period_is_drafted_beyond_the_text():
    assert Lookup([5, 1, 2, 1, 2, 1, 2, 1, 2, 1]).draft(5) == [2, 1, 2, 1, 2]
