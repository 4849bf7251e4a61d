"""Chat for two turns with SmolLM2, which keeps the conversation in its cache.

    python examples/generate_text.py ["a question"]

It needs ferrule-pytorch and transformers. The model (270 MB) comes from Hugging Face.
"""

from __future__ import annotations

import sys
import time
from typing import Any

import transformers

import ferrule

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
QUESTION, FOLLOW_UP = "What does a lighthouse do?", "Now say that in five words."
NEW_TOKENS = 80


def reply(decoder: ferrule.Decoder, tokenizer: Any, chat: list[dict[str, str]]) -> list[int]:
    """The tokens of the next answer. What the decoder has read of the chat is not read again."""
    tokens = tokenizer.apply_chat_template(chat, add_generation_prompt=True)["input_ids"]
    pairs = list(zip(decoder.tokens, tokens[:-1], strict=False))
    known = next((at for at, (old, new) in enumerate(pairs) if old != new), len(pairs))
    decoder.rewind(known)
    return list(decoder.generate(tokens[known:], NEW_TOKENS))


def main() -> None:
    """Print the conversation."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(REPOSITORY)
    network = transformers.AutoModelForCausalLM.from_pretrained(REPOSITORY, dtype="float32")
    decoder = ferrule.Decoder(ferrule.compile(network, state="auto"))

    chat = []
    for question in " ".join(sys.argv[1:]) or QUESTION, FOLLOW_UP:
        chat.append({"role": "user", "content": question})
        start = time.perf_counter()
        tokens = reply(decoder, tokenizer, chat)
        seconds = time.perf_counter() - start
        answer = tokenizer.decode(tokens, skip_special_tokens=True)
        chat.append({"role": "assistant", "content": answer})
        print(f"> {question}\n{answer}\n({len(tokens)} tokens in {seconds:.2f} s)\n")


if __name__ == "__main__":
    main()
