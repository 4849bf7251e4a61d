"""Rank a few sentences by how well they answer a question, with MiniLM compiled by Ferrule.

    python examples/rank_sentences.py ["a question" ["a sentence" ...]]

The model (90 MB) comes from Hugging Face. With no hub in reach, a small stand-in that compares
spellings is built here instead.
"""

from __future__ import annotations

import logging
import sys
import time
import zlib
from collections.abc import Callable

import numpy as np
import onnx.parser
from numpy.typing import NDArray

import ferrule

REPOSITORY = "Xenova/all-MiniLM-L6-v2"

QUESTION = "How can I make my neural network run faster?"
SENTENCES = [
    "The bakery on the corner sells out of rye bread by nine.",
    "A compiler fuses a network's layers to cut its latency.",
    "She ran faster than anyone else in the marathon.",
    "Smaller deep learning models answer more quickly.",
    "Rain is expected over the hills this weekend.",
]

Embedder = Callable[[list[str]], NDArray[np.float32]]


def download() -> tuple[str, str]:
    """The paths of the model and of its tokenizer."""
    from huggingface_hub import hf_hub_download  # noqa: PLC0415 (the stand-in does without it)

    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    return hf_hub_download(REPOSITORY, "onnx/model.onnx"), hf_hub_download(
        REPOSITORY, "tokenizer.json"
    )


def minilm(model_path: str, tokenizer_path: str) -> Embedder:
    """Embeds a sentence as the sum of MiniLM's vectors for its tokens."""
    from tokenizers import Padding, Tokenizer  # noqa: PLC0415 (likewise)

    model = ferrule.compile(model_path)
    tokenizer = Tokenizer.from_file(tokenizer_path).compile()

    def embed(texts: list[str]) -> NDArray[np.float32]:
        encoded = tokenizer.encode_batch(texts, padding=Padding())
        ids = np.array([item.ids for item in encoded])
        mask = np.array([item.attention_mask for item in encoded])
        vectors = model(input_ids=ids, attention_mask=mask, token_type_ids=np.zeros_like(ids))
        return np.asarray((vectors * mask[..., None]).sum(axis=1), np.float32)

    return embed


def stand_in() -> Embedder:
    """Embeds a sentence as the sum of a random vector for each run of three letters in it."""
    source = onnx.parser.parse_model("""
        <ir_version: 9, opset_import: ["": 18]>
        trigrams (int64[length] ids) => (float[1, 512] embedding) <int64[1] axes = {0}> {
            rows = Gather(table, ids)
            embedding = ReduceSum(rows, axes)
        }
    """)
    table = np.random.default_rng(0).standard_normal((4096, 512), np.float32)
    source.graph.initializer.append(onnx.numpy_helper.from_array(table, "table"))
    model = ferrule.compile(source)

    def trigrams(text: str) -> list[int]:
        padded = f"  {text.lower()} ".encode()
        return [zlib.crc32(padded[at : at + 3]) % len(table) for at in range(len(padded) - 2)]

    return lambda texts: np.concatenate([model(trigrams(text)) for text in texts])


def main() -> None:
    """Print the sentences, the best answer first."""
    question, *sentences = sys.argv[1:] or [QUESTION]
    sentences = sentences or SENTENCES
    try:
        paths = download()
    except Exception as error:
        print(f"Cannot get {REPOSITORY} from Hugging Face ({type(error).__name__}).")
        print("Using a small stand-in that compares spellings, not meanings.\n")
        paths = None

    start = time.perf_counter()
    embed = minilm(*paths) if paths else stand_in()
    compiled = time.perf_counter()
    vectors = embed([question, *sentences])
    finished = time.perf_counter()

    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    print(f"{question}\n")
    for score, sentence in sorted(
        zip(vectors[1:] @ vectors[0], sentences, strict=True), reverse=True
    ):
        print(f"  {score:5.2f}  {sentence}")
    print(f"\nCompiled in {compiled - start:.2f} s, ran in {1000 * (finished - compiled):.0f} ms.")


if __name__ == "__main__":
    main()
