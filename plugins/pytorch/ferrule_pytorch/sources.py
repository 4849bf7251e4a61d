"""From any source to a `SourceModel`."""

from __future__ import annotations

import pickle
import sys
from collections.abc import Mapping
from pathlib import Path

import torch

from ferrule import InputError, ModelError
from ferrule.frontend import ReadOptions, SourceModel, silenced
from ferrule_pytorch.exported.programs import read_program
from ferrule_pytorch.interop.formats import Format, format_of, opened
from ferrule_pytorch.interop.framework import PYTORCH
from ferrule_pytorch.language.folders import load_folder
from ferrule_pytorch.pt2.archives import read_archive
from ferrule_pytorch.tracing.reader import read_callable

_ONLY_WEIGHTS = (
    "this is a state dict, which has weights but no model. Build the module, call its "
    "load_state_dict, and pass the module with `example`; or pass a .pt2 file from "
    "torch.export.save"
)


def read_source(source: object, options: ReadOptions) -> SourceModel:
    """Read a live object, a file or its bytes."""
    if isinstance(source, (Path, bytes)):
        return _read_file(source, options)
    if isinstance(source, torch.export.ExportedProgram):
        return read_program(source, options)
    if isinstance(source, (torch.jit.ScriptModule, torch.jit.ScriptFunction)):
        return _read_script(source, options)
    if isinstance(source, Mapping):
        raise ModelError(_ONLY_WEIGHTS)
    if not callable(source):
        raise ModelError(f"a {type(source).__qualname__} is not a PyTorch model")
    if options.example is None and _generates_text(source):
        return _read_language_model(source, options)
    return read_callable(source, options)


def _generates_text(source: object) -> bool:
    """Whether it is a causal language model of transformers, or a module that wraps one."""
    transformers, config = sys.modules.get("transformers"), getattr(source, "config", None)
    if transformers is None or not isinstance(config, transformers.PreTrainedConfig):
        return False
    return hasattr(source, "generate") and not config.is_encoder_decoder


def _read_language_model(source: object, options: ReadOptions) -> SourceModel:
    from ferrule_pytorch.language.reader import read_language_model  # noqa: PLC0415

    if options.state != "auto":
        raise InputError(
            'a language model needs state="auto" to generate text, or else `example` to be traced '
            "like any other module"
        )
    return read_language_model(getattr(source, "_orig_mod", source), options)


def _read_file(source: Path | bytes, options: ReadOptions) -> SourceModel:
    match format_of(source):
        case Format.EXPORTED:
            return read_archive(source, options)
        case Format.SCRIPT:
            return _read_script(source, options)
        case Format.PICKLE:
            return read_source(_unpickled(source, options.trust), options)
        case Format.PRETRAINED if isinstance(source, Path):
            return read_source(load_folder(source, options.trust), options)
        case _:
            raise ModelError(
                "the file is not one that PyTorch wrote, or is cut short, or is a .pt2 from "
                "before PyTorch 2.8, which must be exported again"
            )


def _read_script(source: object, options: ReadOptions) -> SourceModel:
    from ferrule_pytorch.torchscript import read_script  # noqa: PLC0415 (few models need it)

    return read_script(source, options)


def _unpickled(source: Path | bytes, trust: bool) -> object:
    with opened(source) as file, silenced(PYTORCH):
        try:
            content = torch.load(file, map_location="cpu", weights_only=not trust)
        except pickle.UnpicklingError as error:
            if trust:
                raise
            raise ModelError(
                "the file is a pickle that can be read only by running code in it. If you trust "
                "it, pass trust=True and `example`; a .pt2 file from torch.export.save needs "
                "neither"
            ) from error
    if not trust or isinstance(content, (Path, bytes)):
        raise ModelError(
            _ONLY_WEIGHTS if isinstance(content, Mapping) else "the file holds data, not a model"
        )
    return content
