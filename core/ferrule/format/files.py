"""Whole files: recognising, writing and opening them."""

from __future__ import annotations

import contextlib
import errno
import json
import mmap
import os
import stat
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from ferrule.errors import DeviceError, FerruleError, InputError, ModelError, quoted
from ferrule.format import container, migrations
from ferrule.format.atomic import replacing
from ferrule.format.reader import MALFORMED, GraphReader, explained
from ferrule.format.records import Record, integer
from ferrule.format.snapshot import FileSnapshot, Snapshot
from ferrule.format.sniffing import HEAD_SIZE, SUFFIX, is_saved
from ferrule.format.writer import GraphWriter
from ferrule.ir import Graph

_OTHER_FORMATS = """
    .csv .gguf .gz .h5 .hdf5 .html .json .keras .mlir .npy .npz .onnx .ort .pb .pbtxt .pickle .pkl
    .pt .pt2 .pth .safetensors .tar .tflite .txt .zip
"""
"""A model saved under such a suffix would pass for something else, or take its source's place."""

_UNBACKED: dict[str, int] = (
    {} if sys.platform == "win32" else {"flags": mmap.MAP_PRIVATE, "prot": mmap.PROT_READ}
)
"""How to map zeros that are only read, so that the system sets no memory aside for them."""

_Bytes = bytes | bytearray | memoryview


class Saved(NamedTuple):
    """What a file holds: a graph, and the level at which it was optimised."""

    graph: Graph
    opt_level: int


def write(destination: object, saved: Saved) -> None:
    """Write a graph of the core's ops. What was at `destination` stays unless all goes well."""
    path = _path(destination, "a path")
    with _reported(f"cannot save the model to {quoted(str(path))}"):
        if path.suffix.lower() in _OTHER_FORMATS.split():
            raise InputError(f"it would be a {SUFFIX} file under the name of a {path.suffix} file")
        writer = GraphWriter(saved.graph)
        description = {
            "written_by": _release(),
            "opt_level": saved.opt_level,
            "graph": writer.description,
        }
        text = json.dumps(description, allow_nan=False, separators=(",", ":")).encode()
        weights = writer.literals
        # Nothing is written that could not be loaded. Pages of zeros take no memory to read.
        zeros = Snapshot(_zeros(weights.weights_size))
        _parse(container.Sections(migrations.FORMAT, text, zeros.data, zeros.release))
    with replacing(path) as file:
        container.write_sections(
            file, migrations.FORMAT, text, weights.weights(), weights.weights_size
        )


@contextlib.contextmanager
def opened(source: object) -> Iterator[Saved]:
    """Lend the graph in a file or in bytes, having checked it.

    Within the block, constants are views of a snapshot, which shrinks as a target takes them.
    After it, nothing refers to the snapshot or to the source.
    """
    given = source if isinstance(source, _Bytes) else _path(source, "a path or bytes")
    name = quoted(str(given)) if isinstance(given, Path) else "the model in these bytes"
    with _reported(f"cannot load {name}"):
        with _snapshot(given) as snapshot:
            sections = container.read_sections(snapshot, migrations.FORMAT)
        reader, opt_level = _parse(sections)
        yield Saved(reader.graph, opt_level)
        reader.literals.detach()


def read(source: object) -> Saved:
    """The graph in a file or in bytes, with its own copy of the weights."""
    with opened(source) as saved:
        return saved


def _release() -> str:
    from importlib import metadata  # noqa: PLC0415 (slow to import, and loading does without)

    try:
        return f"ferrule {metadata.version('ferrule')}"
    except metadata.PackageNotFoundError:  # as in a frozen program
        return "ferrule"


def _parse(sections: container.Sections) -> tuple[GraphReader, int]:
    if sys.byteorder != "little":
        raise DeviceError("files need a little-endian machine")
    description = migrations.upgraded(json.loads(sections.description), sections.version)
    record = Record(description, "written_by", "opt_level", "graph")
    return GraphReader(record["graph"], sections), integer(record["opt_level"], 0, 2)


def _path(given: object, wanted: str) -> Path:
    if not isinstance(given, (str, os.PathLike)):
        raise InputError(f"expected {wanted}, not a {type(given).__name__}")
    if "\0" in (text := os.fsdecode(given)):
        raise InputError(f"{quoted(text)} is not a path")
    return Path(text)


def _zeros(size: int) -> memoryview:
    return memoryview(mmap.mmap(-1, size, **_UNBACKED) if size else b"")


@contextlib.contextmanager
def _snapshot(source: Path | _Bytes) -> Iterator[Snapshot]:
    """A snapshot to fetch from. If its file changes meanwhile, that is the error."""
    if not isinstance(source, Path):
        yield Snapshot(memoryview(bytes(source)))  # this copies only what could change
        return
    try:
        with source.open("rb") as file:
            status = os.fstat(file.fileno())
            if stat.S_ISREG(status.st_mode) and status.st_size:
                snapshot: Snapshot = FileSnapshot(file)
            else:
                start = file.read(HEAD_SIZE)
                snapshot = Snapshot(memoryview(start + file.read() if is_saved(start) else start))
            try:
                yield snapshot
            finally:
                snapshot.confirm()
    except OSError as error:
        raise (DeviceError if error.errno == errno.ENOMEM else ModelError)(
            error.strerror or str(error)
        ) from None


@contextlib.contextmanager
def _reported(context: str) -> Iterator[None]:
    try:
        yield
    except FerruleError as error:
        raise type(error)(f"{context}: {error}") from error.__cause__
    except MemoryError:
        raise DeviceError(f"{context}: there is not enough memory") from None
    except MALFORMED as error:
        raise ModelError(f"{context}: {explained(error)}") from error
