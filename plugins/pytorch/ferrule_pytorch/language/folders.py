"""Loading a folder that `save_pretrained` wrote."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from ferrule import ModelError, UnsupportedError
from ferrule.frontend import printable, quoted
from ferrule_pytorch.interop.diagnostics import cause
from ferrule_pytorch.language.quiet import quietly


def load_folder(folder: Path, trust: bool) -> Any:
    """The causal language model in a folder, in its own element type. Nothing is downloaded."""
    try:
        import transformers  # noqa: PLC0415 (the plugin does not require it)
    except ImportError:
        raise UnsupportedError(
            "a folder from save_pretrained needs transformers: pip install transformers"
        ) from None
    try:
        settings = dict(json.loads((folder / "config.json").read_bytes()))
    except (ValueError, TypeError) as error:
        raise ModelError(f"config.json of {printable(folder.name)} is damaged: {error}") from None
    kind = str(settings.get("model_type"))
    if not trust and "auto_map" in settings and kind not in transformers.CONFIG_MAPPING:
        raise ModelError(
            f"the architecture {quoted(kind)} is defined by code that comes with the folder. If "
            "you trust it, pass trust=True"
        )
    try:
        with quietly():
            model, report = transformers.AutoModelForCausalLM.from_pretrained(
                folder,
                dtype="auto",
                local_files_only=True,
                output_loading_info=True,
                trust_remote_code=trust,
            )
    except Exception as error:
        raise ModelError(
            f"transformers cannot load {printable(folder.name)} as a causal language model: "
            f"{cause(error)}"
        ) from error
    if missing := sorted(report["missing_keys"]):  # which transformers would fill at random
        raise ModelError(f"{printable(folder.name)} lacks the weight {quoted(missing[0])}")
    return model
