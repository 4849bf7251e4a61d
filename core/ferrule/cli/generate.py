"""`ferrule generate`."""

from __future__ import annotations

import dataclasses
import re
import sys
import time

import typer

from ferrule.cli.arguments import GenerationArguments, ModelArguments
from ferrule.cli.display import note, print_json, say, working
from ferrule.cli.job import Job
from ferrule.cli.tokenizing import Tokenizer, find_tokenizer, require_library
from ferrule.errors import InputError, printable
from ferrule.format import is_saved
from ferrule.generation.decoder import Decoder
from ferrule.generation.language_model import language_model
from ferrule.generation.sampling import Sampler
from ferrule.tools.quantities import counted

_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
"""What a terminal acts on or reorders text by, apart from tabs and new lines."""


def generate(model: ModelArguments, options: GenerationArguments, *, json: bool) -> None:
    """Compile a language model, and print its answer to a prompt as it comes."""
    try:
        Sampler(options.temperature, options.top_k, options.top_p, None)
    except InputError as error:
        raise typer.BadParameter(str(error)) from None
    given = sys.stdin.read() if options.prompt == "-" else options.prompt
    prompt = _checked(given.removeprefix("\N{BYTE ORDER MARK}"))
    system = options.system and _checked(options.system)
    job = Job(model if model.state or is_saved(model.path) else _with_state(model))
    with working() as progress:
        require_library()
        compiled = job.compiled(progress)
        decoder = Decoder(compiled)
        progress("Loading the tokenizer")
        name = options.tokenizer or find_tokenizer(model.path, compiled.metadata)
        tokenizer = Tokenizer(name, trust=model.trust)
    tokens = tokenizer.encode(prompt, system, raw=options.raw)

    start = time.perf_counter()
    answer = decoder.generate(
        tokens,
        options.max_new_tokens,
        temperature=options.temperature,
        top_k=options.top_k,
        top_p=options.top_p,
        seed=model.seed,
        stop=language_model(compiled).end_tokens + tokenizer.end_tokens,
        lookup=options.lookup,
    )
    read = time.perf_counter()
    words: list[str] = []
    tokenizer.stream(answer, words.append if json else _show)
    prompt_seconds, decode_seconds = read - start, time.perf_counter() - read
    new = decoder.tokens[len(tokens) :]
    if json:
        seconds = {"prompt_seconds": prompt_seconds, "decode_seconds": decode_seconds}
        print_json({"text": "".join(words), "prompt_tokens": tokens, "tokens": new, **seconds})
        return
    say()
    # The first new token comes with the prompt.
    rate = f" at {(len(new) - 1) / decode_seconds:,.1f} a second" if len(new) > 1 else ""
    note(
        f"Read {counted(len(tokens), 'token')} at {len(tokens) / prompt_seconds:,.0f} a second, "
        f"and wrote {counted(len(new), 'token')}{rate}."
    )


def _with_state(model: ModelArguments) -> ModelArguments:
    return dataclasses.replace(model, state=["auto"])


def _checked(text: str) -> str:
    if not text:
        raise InputError("the prompt is empty")
    if re.search("[\ud800-\udfff]", text):  # how Python keeps bytes that it cannot decode
        raise InputError("the prompt is not text in the system's encoding")
    return text


def _show(text: str) -> None:
    print(_CONTROLS.sub(lambda found: printable(found[0]), text), end="", flush=True)
