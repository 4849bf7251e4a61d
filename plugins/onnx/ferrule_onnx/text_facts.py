"""What the files beside a language model say of its text."""

from __future__ import annotations

import json
import logging
import re
from pathlib import Path
from typing import Any

from ferrule.frontend import quoted

_CONFIGS = ("genai_config.json", "generation_config.json", "config.json")
_LARGEST_CONFIG = 2**24
_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")

_logger = logging.getLogger(__name__)


def read_facts(path: Path) -> dict[str, str]:
    """From the files beside the model, or beside the folder `onnx` that a hub keeps it in."""
    folder = path.absolute().parent
    folders = [folder, folder.parent] if folder.name == "onnx" else [folder]
    configs = [_config(folder / name) for name in _CONFIGS for folder in folders]
    sections = [part for c in configs for part in (c, c.get("model"), c.get("text_config"))]

    def values(*keys: str) -> list[Any]:
        return [part.get(key) for part in sections if isinstance(part, dict) for key in keys]

    ends = (value if isinstance(value, list) else [value] for value in values("eos_token_id"))
    lengths = values("context_length", "max_position_embeddings", "n_positions")
    names = (name for name in values("_name_or_path") if isinstance(name, str))
    found = {
        "eos_token_id": (json.dumps(ids) for ids in ends if all(type(n) is int for n in ids)),
        "context_length": (str(n) for n in lengths if type(n) is int and n > 0),
        "tokenizer": filter(_HUB_NAME.fullmatch, names),
    }
    return {key: value for key, offers in found.items() if (value := next(offers, None))}


def _config(path: Path) -> dict[str, Any]:
    """The model runs without these files, so one that cannot be read is passed over."""
    try:
        if not path.is_file():
            return {}
        with path.open("rb") as file:
            return dict(json.loads(file.read(_LARGEST_CONFIG)))
    except (OSError, ValueError, TypeError, RecursionError) as error:
        _logger.warning("%s is ignored: %s", quoted(path.name), error)
        return {}
