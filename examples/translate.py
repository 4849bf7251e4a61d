"""Translate English into German with T5, an encoder-decoder whose caches a session keeps.

    python examples/translate.py ["a sentence"]

It needs ferrule-pytorch and transformers. The model (240 MB) comes from Hugging Face.
"""

from __future__ import annotations

import sys
from typing import Any

import torch
import transformers

import ferrule

REPOSITORY = "google-t5/t5-small"
SENTENCE = "The lighthouse stands on a small island in the north."
TASK = "translate English to German: "
MOST_TOKENS = 100

Cache = list[tuple[torch.Tensor, torch.Tensor]]
"""The keys and values of each layer, as `[1, heads, tokens, depth]`."""


class Step(torch.nn.Module):
    """The decoder, with its two caches going in and out as plain tensors.

    Both are only appended to. `written` gets a row for each new token. `read` gets a row for each
    row of `encoded`, which is the encoder's result in the first step and is empty in the others.
    """

    def __init__(self, network: Any) -> None:
        super().__init__()
        self.network = network
        self.eval()

    def forward(
        self, token: torch.Tensor, encoded: torch.Tensor, written: Cache, read: Cache
    ) -> dict[str, Any]:
        """The scores of the next token, and the longer caches."""
        layers = [block.layer[1].EncDecAttention for block in self.network.decoder.block]
        read = [
            (self._appended(keys, layer.k(encoded)), self._appended(values, layer.v(encoded)))
            for layer, (keys, values) in zip(layers, read, strict=True)
        ]
        own, other = transformers.DynamicCache(written), transformers.DynamicCache(read)
        # With a cache of the source, T5 looks only at the length of the encoder's result.
        source = encoded.new_zeros(1, read[0][0].shape[2], encoded.shape[2])
        result = self.network(
            decoder_input_ids=token,
            encoder_outputs=(source,),
            past_key_values=transformers.EncoderDecoderCache(own, other),
        )
        written = [(layer.keys, layer.values) for layer in own.layers]
        return {"scores": result.logits[0, -1], "next_written": written, "next_read": read}

    def _appended(self, cache: torch.Tensor, rows: torch.Tensor) -> torch.Tensor:
        heads = rows.view(1, rows.shape[1], cache.shape[1], cache.shape[3]).transpose(1, 2)
        return torch.cat([cache, heads], 2)


def compile_t5(network: Any) -> tuple[ferrule.Model, ferrule.Model]:
    """The encoder, and the decoder with its caches as state."""
    config = network.config
    heads, depth, layers = config.num_heads, config.d_kv, range(config.num_decoder_layers)

    def blank(length: int) -> Cache:
        shape = 1, heads, length, depth
        return [(torch.zeros(shape), torch.zeros(shape)) for _ in layers]

    tokens = torch.zeros((1, 5), dtype=torch.int64)
    encoder = ferrule.compile(
        network.encoder, example={"input_ids": tokens}, shapes={"input_ids": (1, "length")}
    )
    caches = [f"{name}.{n}.{part}" for name in ("written", "read") for n in layers for part in "01"]
    decoder = ferrule.compile(
        Step(network),
        example=(tokens[:, :1], torch.zeros(1, 2, config.d_model), blank(3), blank(4)),
        shapes={
            "encoded": (1, "new", config.d_model),
            "written.*": (1, heads, "written", depth),
            "read.*": (1, heads, "read", depth),
        },
        state={name: f"next_{name}" for name in caches},
    )
    return encoder, decoder


def translate(
    encoder: ferrule.Model, decoder: ferrule.Model, source: torch.Tensor, config: Any
) -> list[int]:
    """The likeliest token, again and again until the end."""
    encoded = encoder.run({"input_ids": source})["last_hidden_state"]
    session, tokens = decoder.session(), [config.decoder_start_token_id]
    while tokens[-1] != config.eos_token_id and len(tokens) <= MOST_TOKENS:
        scores = session.run({"token": [tokens[-1:]], "encoded": encoded})["scores"]
        tokens.append(int(scores.argmax()))
        encoded = encoded[:, :0]
    return tokens


def main() -> None:
    """Print the translation."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(REPOSITORY)
    network = transformers.AutoModelForSeq2SeqLM.from_pretrained(REPOSITORY)
    source = tokenizer(TASK + (" ".join(sys.argv[1:]) or SENTENCE), return_tensors="pt").input_ids
    tokens = translate(*compile_t5(network), source, network.config)
    print(tokenizer.decode(tokens, skip_special_tokens=True))


if __name__ == "__main__":
    main()
