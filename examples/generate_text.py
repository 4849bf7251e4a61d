"""Continue a text with DistilGPT2, compiled once by Ferrule for the prompt and for every step.

    python examples/generate_text.py ["a prompt"]

It needs ferrule-pytorch and transformers. The model (350 MB) comes from Hugging Face.
"""

from __future__ import annotations

import sys
import time
from collections.abc import Iterator
from typing import Any

import torch
import transformers

import ferrule

REPOSITORY = "distilbert/distilgpt2"
PROMPT = "The lighthouse keeper opened the door and"
NEW_TOKENS = 40

Past = list[tuple[torch.Tensor, torch.Tensor]]
"""The keys and values of each layer, as `[batch, heads, tokens so far, depth]`."""


class Decoder(torch.nn.Module):
    """A language model whose cache goes in and out as plain tensors."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model
        self.eval()

    def forward(self, tokens: torch.Tensor, past: Past) -> tuple[torch.Tensor, Past]:
        """The scores for the token that follows, and the cache with `tokens` added."""
        cache = transformers.DynamicCache(past)
        result = self.model(tokens, past_key_values=cache, use_cache=True, logits_to_keep=1)
        return result.logits[:, -1], [(layer.keys, layer.values) for layer in cache.layers]

    def blank_past(self, length: int) -> Past:
        """A cache of zeros for one text."""
        config = self.model.config
        shape = 1, config.n_head, length, config.n_embd // config.n_head
        return [(torch.zeros(shape), torch.zeros(shape)) for _ in range(config.n_layer)]


def compile_decoder(decoder: Decoder) -> ferrule.Model:
    """One model for any number of new tokens after any number of cached ones, none included."""
    config = decoder.model.config
    return ferrule.compile(
        decoder,
        example=(torch.zeros((1, 2), dtype=torch.int64), decoder.blank_past(3)),
        shapes={
            "tokens": (1, "new"),
            "past.*": (1, config.n_head, "cached", config.n_embd // config.n_head),
        },
    )


def generate(model: ferrule.Model, prompt: torch.Tensor, past: Past, count: int) -> Iterator[int]:
    """The likeliest next token, `count` times over."""
    tokens = prompt
    for _ in range(count):
        scores, past = model(tokens, past)
        tokens = scores.argmax(-1, keepdim=True)
        yield int(tokens)


def main() -> None:
    """Print the prompt and its continuation."""
    text = " ".join(sys.argv[1:]) or PROMPT
    tokenizer = transformers.AutoTokenizer.from_pretrained(REPOSITORY)
    decoder = Decoder(transformers.AutoModelForCausalLM.from_pretrained(REPOSITORY))
    prompt = tokenizer(text, return_tensors="pt").input_ids

    start = time.perf_counter()
    model = compile_decoder(decoder)
    compiled = time.perf_counter()
    tokens = list(generate(model, prompt, decoder.blank_past(0), NEW_TOKENS))
    finished = time.perf_counter()

    print(text + tokenizer.decode(tokens).rstrip())
    rate = len(tokens) / (finished - compiled)
    print(f"\nCompiled in {compiled - start:.1f} s, then {rate:.0f} tokens a second.")


if __name__ == "__main__":
    main()
