"""Telling PyTorch's kinds of file apart, without importing `torch`."""

from __future__ import annotations

import enum
import io
import zipfile
from pathlib import Path
from typing import BinaryIO

_ZIP = b"PK\x03\x04"
_OLD_MAGIC_NUMBER = (0x1950A86A20F9469CFC6C).to_bytes(10, "little")
_PRETRAINED_WEIGHTS = ("model*.safetensors", "pytorch_model*.bin")
_SUFFIXES = frozenset({".pt", ".pt2", ".pth"})


class Format(enum.Enum):
    """What wrote a file."""

    EXPORTED = "torch.export.save"
    SCRIPT = "torch.jit.save"
    PICKLE = "torch.save"
    PRETRAINED = "save_pretrained"
    DAMAGED = "something that was cut short, or an older torch.export.save"


# In this order: a TorchScript archive has a data.pkl too.
_TELLTALES = {
    "archive_format": Format.EXPORTED,
    "constants.pkl": Format.SCRIPT,
    "data.pkl": Format.PICKLE,
}


def opened(source: Path | bytes) -> BinaryIO:
    """A file or its bytes, for reading."""
    return io.BytesIO(source) if isinstance(source, bytes) else source.open("rb")


def format_of(source: Path | bytes) -> Format | None:
    """The format, if it is PyTorch's. An archive that is only named as one is `DAMAGED`."""
    if isinstance(source, Path) and not source.is_file():
        has_weights = any(any(source.glob(pattern)) for pattern in _PRETRAINED_WEIGHTS)
        return Format.PRETRAINED if has_weights and (source / "config.json").is_file() else None
    with opened(source) as file:
        head = file.read(32)
        if head.startswith(b"\x80") and _OLD_MAGIC_NUMBER in head:
            return Format.PICKLE
        if not head.startswith(_ZIP):
            return None
        try:
            names = {name.partition("/")[2] for name in zipfile.ZipFile(file).namelist()}
        except zipfile.BadZipFile:
            names = set()
    named = isinstance(source, Path) and source.suffix.lower() in _SUFFIXES
    found = (kind for name, kind in _TELLTALES.items() if name in names)
    return next(found, Format.DAMAGED if named else None)
