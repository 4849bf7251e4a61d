"""`ferrule generate`, with a stand-in for the library that tokenises."""

import io
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from ferrule import Decoder, compile, load  # noqa: A004
from generation.language_models import VOCABULARY, transformer


class Letters:
    """Its tokens are the first characters, most of which are controls."""

    eos_token_id, chat_template = None, "yes"

    def encode(self, text, add_special_tokens=True):
        return [1] * add_special_tokens + [ord(letter) % VOCABULARY for letter in text]

    def apply_chat_template(self, turns, add_generation_prompt, tokenize):
        assert (add_generation_prompt, tokenize) == (True, False)
        return "".join(turn["role"] + turn["content"] for turn in turns)


class Streamer:
    def __init__(self, *_, **__):
        pass

    def put(self, tokens):
        self.on_finalized_text(chr(tokens.item()), stream_end=False)

    def end(self):
        pass


@pytest.fixture
def loaded(ferrule, monkeypatch):  # noqa: ARG001 (it moves to an empty folder)
    """The names of the tokenizers that have been asked for."""
    names = []

    def from_pretrained(name, trust_remote_code):
        assert trust_remote_code is False
        names.append(name)
        return Letters()

    auto = SimpleNamespace(from_pretrained=from_pretrained)
    library = SimpleNamespace(AutoTokenizer=auto, TextStreamer=Streamer)
    monkeypatch.setitem(sys.modules, "transformers", library)
    compile(transformer(tokenizer="acme/letters"), state="auto").save("lm.ferrule")
    return names


def test_the_answer_is_the_decoders(ferrule, loaded, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.StringIO("hi"))
    flags = "--system be --max-new-tokens 9 --temperature 2 --top-k 20 --top-p 0.9 --seed 5 --json"
    report = ferrule("generate", "lm.ferrule", "-", *flags.split()).json
    prompt = Letters().encode("systembeuserhi", add_special_tokens=False)
    options = {"temperature": 2, "top_k": 20, "top_p": 0.9, "seed": 5}
    expected = list(Decoder(load("lm.ferrule")).generate(prompt, 9, **options))
    assert (report["prompt_tokens"], report["tokens"]) == (prompt, expected)
    assert report["text"] == "".join(map(chr, expected))
    assert loaded == ["acme/letters"]


def test_controls_never_reach_the_terminal(ferrule, loaded):
    flags = "--raw --temperature 50 --seed 0 --tokenizer other --no-lookup"
    outcome = ferrule("generate", "lm.ferrule", "hi", *flags.split())
    assert r"\x1b" in outcome.output
    assert outcome.output.replace("\n", "").replace("\t", "").isprintable()
    assert "Read 3 tokens at " in outcome.errors
    assert "wrote 197 tokens at " in outcome.errors
    assert loaded == ["other"]


def test_a_tokenizer_is_found_beside_the_model_but_not_at_a_path_in_it(ferrule, loaded):
    compile(transformer(tokenizer="/etc"), state="auto").save("lm.ferrule")
    assert "give --tokenizer" in ferrule("generate", "lm.ferrule", "hi").errors
    Path("tokenizer.json").touch()
    assert ferrule("generate", "lm.ferrule", "hi", "--max-new-tokens", "1").status == 0
    assert loaded == [str(Path.cwd())]


@pytest.mark.usefixtures("loaded")
@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["lm.ferrule", ""], 1, "the prompt is empty"),
        (["lm.ferrule", "\udcff"], 1, "is not text"),
        (["lm.ferrule", "x" * 300], 1, "past the model's context"),
        (["lm.ferrule", "x", "--raw", "--system", "y"], 1, "needs a chat template"),
        (["lm.ferrule", "x", "--top-p", "0"], 2, "`top_p` must be"),
    ],
)
def test_mistakes(ferrule, arguments, status, message):
    outcome = ferrule("generate", *arguments)
    assert outcome.status == status
    assert message in outcome.errors


def test_without_the_library(ferrule, monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    assert "pip install 'ferrule[generate]'" in ferrule("generate", "lm.ferrule", "hi").errors
