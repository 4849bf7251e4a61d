"""Text generation beside llama.cpp and ONNX Runtime GenAI, and with and without prompt lookup.

    pip install transformers llama-cpp-python onnxruntime-genai
    python benchmarks/generation.py float32 bfloat16 int8 int4 Q4_0.gguf genai/ genai/model.onnx

| An entrant | Runs in |
| float32, bfloat16, int8, int4 | Ferrule, from the checkpoint that --model names |
| A .ferrule or .onnx file | Ferrule |
| A .gguf file | llama.cpp |
| A folder from `python -m onnxruntime_genai.models.builder` | ONNX Runtime GenAI |

All must hold the same checkpoint. Each has a process of its own, and they take turns, so that all
meet the same noise. Figures are medians over the turns, in tokens a second. KL is the mean
divergence of the next token's distribution from that of transformers in float32.
"""

from __future__ import annotations

import argparse
import json
import multiprocessing
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import numpy as np

import ferrule

# ruff: noqa: PLC0415 (each process imports its own engine alone)

PROMPTS, STEPS, JUDGED, WRITTEN = (128, 1024), 32, 128, 160
CONTEXT = max(PROMPTS) + STEPS + 1
REST = 0.3  # seconds, for the last entrant's threads to stop spinning

LETTER = (
    "The harbour will be closed from the third of March until the end of April, while the north "
    "wall is repaired. During that time the ferry will leave from the old fish quay, twenty "
    "minutes earlier than usual. Owners of small boats must move them to the moorings in the "
    "river before the work begins. Any boat that is still in the harbour on the first day will be "
    "towed away, and its owner will be sent the bill. The office on the pier stays open on "
    "weekday mornings, and will answer questions about fees, permits and lost property."
)
TASKS = {
    "edit": f"Copy this notice, but change March to May.\n\n{LETTER}",
    "summary": f"Summarise this notice.\n\n{LETTER}",
    "free": "Write a story about a fox who learns to sail.",
}

Feed = Callable[[list[int]], Any]
"""Adds tokens to a text, and gives the next one's scores."""

_loaded: dict[str, Any] = {}
"""In an entrant's process: `start`, which begins a text, and Ferrule's `model`."""


def checkpoint(name: str, dtype: str) -> Any:
    """A model of transformers."""
    import transformers

    return transformers.AutoModelForCausalLM.from_pretrained(name, dtype=dtype)


def reference(name: str) -> tuple[list[int], Any, dict[str, list[int]]]:
    """A text of Python's manual, the scores after its tokens from `JUDGED` on, and the tasks."""
    import torch
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    text = tokenizer.encode(" ".join(topics["types"].split()[:CONTEXT]))[:CONTEXT]
    with torch.no_grad():
        scores = checkpoint(name, "float32")(torch.tensor([text[: 2 * JUDGED]])).logits
    chats = {task: [{"role": "user", "content": words}] for task, words in TASKS.items()}
    tasks = {
        task: tokenizer.apply_chat_template(chat, add_generation_prompt=True)["input_ids"]
        for task, chat in chats.items()
    }
    return text, scores[0, JUDGED:].numpy(), tasks


def in_ferrule(entrant: str, name: str, threads: int) -> Callable[[], Feed]:
    """Compile or quantise the model."""
    options: dict[str, Any] = {"state": "auto", "threads": threads}
    if entrant in ("int8", "int4"):
        options |= {"mode": "weights", "bits": int(entrant[-1])}
        _loaded["model"] = ferrule.quantize(checkpoint(name, "float32"), **options)
    elif entrant in ("float32", "bfloat16"):
        precision = None if entrant == "float32" else entrant
        _loaded["model"] = ferrule.compile(
            checkpoint(name, entrant), precision=precision, **options
        )
    else:
        _loaded["model"] = ferrule.compile(entrant, **options)
    return lambda: ferrule.Decoder(_loaded["model"]).feed


def in_llama_cpp(path: str, threads: int) -> Callable[[], Feed]:
    """With flash attention, and the scores of the last position alone."""
    import llama_cpp

    counts = {"n_ctx": CONTEXT, "n_threads": threads, "n_threads_batch": threads}
    engine = llama_cpp.Llama(path, flash_attn=True, verbose=False, **counts)

    def feed(tokens: list[int]) -> Any:
        engine.eval(tokens)
        last = llama_cpp.llama_get_logits_ith(engine.ctx, -1)
        return np.ctypeslib.as_array(last, [engine.n_vocab()])

    return lambda: engine.reset() or feed


def in_genai(folder: str, threads: int) -> Callable[[], Feed]:
    """With a cache as long as the longest text."""
    import onnxruntime_genai

    session = {"session_options": {"intra_op_num_threads": threads}}
    settings = onnxruntime_genai.Config(folder)
    settings.overlay(json.dumps({"model": {"decoder": session}, "search": {"max_length": CONTEXT}}))
    engine = onnxruntime_genai.Model(settings)

    def start() -> Feed:
        text = onnxruntime_genai.Generator(engine, onnxruntime_genai.GeneratorParams(engine))
        return lambda tokens: text.append_tokens(tokens) or text.get_logits().ravel()

    return start


def load(entrant: str, name: str, threads: int) -> None:
    """Make this process an entrant's."""
    if entrant.endswith(".gguf"):
        _loaded["start"] = in_llama_cpp(entrant, threads)
    elif Path(entrant).is_dir():
        _loaded["start"] = in_genai(entrant, threads)
    else:
        _loaded["start"] = in_ferrule(entrant, name, threads)


def divergence(text: list[int], expected: Any) -> float:
    """After a prompt, token by token."""
    feed = _loaded["start"]()
    feed(text[:JUDGED])
    actual = [np.array(feed([token]), float) for token in text[JUDGED : 2 * JUDGED]]
    p, q = (
        x - np.logaddexp.reduce(x, 1)[:, None] for x in (expected.astype(float), np.array(actual))
    )
    return float((np.exp(p) * (p - q)).sum(1).mean())


def turn(text: list[int], tasks: dict[str, list[int]]) -> dict[str, float]:
    """Each rate once, and for Ferrule how many times faster lookup makes each task."""
    figures = {}
    for length in PROMPTS:
        feed, times = _loaded["start"](), [time.perf_counter()]
        for tokens in text[:length], *([token] for token in text[length:][:STEPS]):
            feed(tokens)
            times.append(time.perf_counter())
        figures[f"prompt of {length}"] = length / (times[1] - times[0])
        figures[f"decode after {length}"] = STEPS / (times[-1] - times[1])
    for task, prompt in tasks.items() if "model" in _loaded else ():
        (plain, slow), (tokens, quick) = (written(prompt, lookup) for lookup in (False, True))
        assert tokens == plain, "lookup has changed a token"
        figures[f"lookup, {task}"] = slow / quick
    return figures


def written(prompt: list[int], lookup: bool) -> tuple[list[int], float]:
    """An answer, and its seconds once the prompt has been read."""
    tokens = ferrule.Decoder(_loaded["model"]).generate(prompt, WRITTEN, lookup=lookup)
    start = time.perf_counter()
    return list(tokens), time.perf_counter() - start


def main() -> None:
    """Print a table, with a row for each entrant."""
    layout = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=layout)
    parser.add_argument("entrants", nargs="+")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--turns", type=int, default=5)
    given = parser.parse_args()

    spawning = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, spawning) as process:
        text, expected, tasks = process.submit(reference, given.model).result()
    processes = {entrant: ProcessPoolExecutor(1, spawning) for entrant in given.entrants}
    turns: dict[str, list[dict[str, float]]] = {entrant: [] for entrant in processes}
    quality = {}
    for entrant, process in processes.items():
        process.submit(load, entrant, given.model, given.threads).result()
        quality[entrant] = process.submit(divergence, text, expected).result()
    for entrant in list(processes) * given.turns:
        time.sleep(REST)
        turns[entrant].append(processes[entrant].submit(turn, text, tasks).result())

    columns = list({key: None for figures in turns.values() for key in figures[0]})
    print("| Entrant | KL |", " | ".join(columns), "|\n" + "| --- " * (len(columns) + 2) + "|")
    for entrant, figures in turns.items():
        medians = (np.median([x[key] for x in figures]) for key in figures[0])
        cells = (f"{x:.2f}" if x < 10 else f"{x:.0f}" for x in medians)
        print(f"| {entrant} | {quality[entrant]:.1e} |", " | ".join(cells), "|")
        processes[entrant].shutdown()


if __name__ == "__main__":
    main()
