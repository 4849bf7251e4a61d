"""Between text and tokens, by the `transformers` library, which the extra `generate` installs."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ferrule.errors import InputError, ModelError, UnsupportedError, printable, quoted

_FILES = ("tokenizer.json", "tokenizer_config.json")
_HUB_NAME = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*")


def require_library() -> Any:
    """The library, or an error that says how to get it."""
    try:
        import transformers  # noqa: PLC0415 (optional, and slow)
    except ImportError:
        raise UnsupportedError(
            "tokenizers come from the transformers library, which is not installed:\n"
            "  pip install 'ferrule[generate]'"
        ) from None
    return transformers


def find_tokenizer(model: Path, metadata: Mapping[str, str]) -> str:
    """The folder that has a model's tokenizer, or else the name that its metadata gives."""
    folder = model.absolute() if model.is_dir() else model.absolute().parent
    places = [folder, folder.parent] if folder.name == "onnx" else [folder]
    beside = [str(place) for place in places if any((place / name).is_file() for name in _FILES)]
    named = [name] if _HUB_NAME.fullmatch(name := metadata.get("tokenizer", "")) else []
    # A saved file may well lie in the folder of another model.
    if found := named + beside if model.suffix == ".ferrule" else beside + named:
        return found[0]
    raise InputError("the model names no tokenizer and has none beside it; give --tokenizer")


class Tokenizer:
    """One from a folder or a hub. Code that comes with it runs only if it is trusted."""

    def __init__(self, name: str, *, trust: bool) -> None:
        self._library = require_library()
        try:
            self._own = self._library.AutoTokenizer.from_pretrained(name, trust_remote_code=trust)
        except Exception as error:
            reason = printable(str(error).strip().partition("\n")[0])
            raise ModelError(f"cannot load the tokenizer {quoted(name)}: {reason}") from error

    @property
    def end_tokens(self) -> list[int]:
        """Its own, if it has one."""
        return [] if self._own.eos_token_id is None else [self._own.eos_token_id]

    def encode(self, prompt: str, system: str | None, *, raw: bool) -> list[int]:
        """A prompt as a user's turn in a chat, unless it is `raw` or there is no template."""
        if raw or not self._own.chat_template:
            if system is not None:
                raise InputError("--system needs a chat template, but none is applied")
            return list(self._own.encode(prompt))
        turns = [] if system is None else [{"role": "system", "content": system}]
        turns.append({"role": "user", "content": prompt})
        try:
            text = self._own.apply_chat_template(turns, add_generation_prompt=True, tokenize=False)
        except Exception as error:
            raise ModelError(f"the chat template fails: {printable(str(error))}") from error
        return list(self._own.encode(text, add_special_tokens=False))

    def stream(self, tokens: Iterable[int], write: Callable[[str], None]) -> None:
        """Write the text of tokens as they come, in whole words."""
        streamer = self._library.TextStreamer(self._own, skip_special_tokens=True)
        streamer.on_finalized_text = lambda text, **_: write(text)
        try:
            for token in tokens:
                streamer.put(np.array([token]))
        finally:
            streamer.end()
