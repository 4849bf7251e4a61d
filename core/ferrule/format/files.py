"""Whole files: recognising, writing and opening them."""

from __future__ import annotations

import contextlib
import errno
import json
import mmap
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from ferrule.errors import DeviceError, FerruleError, InputError, ModelError, quoted
from ferrule.format import container, migrations
from ferrule.format.atomic import replacing
from ferrule.format.impostors import HEAD_SIZE
from ferrule.format.reader import MALFORMED, GraphReader, explained
from ferrule.format.records import Record, integer
from ferrule.format.writer import GraphWriter
from ferrule.ir import Graph

SUFFIX = ".ferrule"

_Bytes = bytes | bytearray | memoryview


class Saved(NamedTuple):
    """What a file holds: a graph, and the level at which it was optimised."""

    graph: Graph
    opt_level: int


def is_saved(source: object) -> bool:
    """Whether a source is a .ferrule file or its bytes, by its first bytes or else by its name."""
    if isinstance(source, _Bytes):
        return bytes(source[: len(container.MAGIC)]) == container.MAGIC
    if not isinstance(source, (str, os.PathLike)):
        return False
    path = Path(os.fsdecode(source))
    with contextlib.suppress(OSError, ValueError):
        if path.is_file():  # reading a pipe would use up what is in it
            with path.open("rb") as file:
                if file.read(len(container.MAGIC)) == container.MAGIC:
                    return True
    return path.suffix.lower() == SUFFIX


def write(destination: object, saved: Saved) -> None:
    """Write a graph of the core's ops. What was at `destination` stays unless all goes well."""
    path = _path(destination, "a path")
    with _reported(f"cannot save the model to {quoted(str(path))}"):
        writer = GraphWriter(saved.graph)
        description = {
            "written_by": _release(),
            "opt_level": saved.opt_level,
            "graph": writer.description,
        }
        text = json.dumps(description, allow_nan=False, separators=(",", ":")).encode()
        weights = writer.literals
        # Nothing is written that could not be loaded. Pages of zeros take no memory to read.
        _parse(text, migrations.FORMAT, _zeros(weights.weights_size))
    with replacing(path) as file:
        container.write_sections(
            file, migrations.FORMAT, text, weights.weights(), weights.weights_size
        )


@contextlib.contextmanager
def opened(source: object, *, helpers: int = 0) -> Iterator[Saved]:
    """Lend the graph in a file or in bytes, with constants that are views of it.

    The weights are checked by the end of the block, on up to `helpers` threads while it runs, so
    nothing computed in it may be trusted until then. After it, nothing refers to the source.
    """
    path = None if isinstance(source, _Bytes) else _path(source, "a path or bytes")
    with _reported(f"cannot load {quoted(str(path)) if path else 'the model in these bytes'}"):
        data = _mapped(path) if path else _view(source)  # type: ignore[arg-type]
        sections = container.read_sections(data, migrations.FORMAT)
        with container.checking_weights(sections, helpers):
            reader, opt_level = _parse(sections.description, sections.version, sections.weights)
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


def _parse(text: bytes, version: int, weights: memoryview) -> tuple[GraphReader, int]:
    if sys.byteorder != "little":
        raise DeviceError("files need a little-endian machine")
    description = migrations.upgraded(json.loads(text), version)
    record = Record(description, "written_by", "opt_level", "graph")
    return GraphReader(record["graph"], weights), integer(record["opt_level"], 0, 2)


def _path(given: object, wanted: str) -> Path:
    if not isinstance(given, (str, os.PathLike)):
        raise InputError(f"expected {wanted}, not a {type(given).__name__}")
    if "\0" in (text := os.fsdecode(given)):
        raise InputError(f"{quoted(text)} is not a path")
    return Path(text)


def _view(data: _Bytes) -> memoryview:
    view = memoryview(data)
    return (
        view.toreadonly().cast("B")
        if view.c_contiguous and view.nbytes
        else memoryview(bytes(view))
    )


def _zeros(size: int) -> memoryview:
    return memoryview(mmap.mmap(-1, size, mmap.MAP_PRIVATE, mmap.PROT_READ) if size else b"")


def _mapped(path: Path) -> memoryview:
    """A file's bytes. The mapping goes when the last view of it does."""
    try:
        with path.open("rb") as file:
            try:
                return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
            except (OSError, ValueError):  # a pipe, an empty file, or a file system without mmap
                start = file.read(HEAD_SIZE)
                return memoryview(start + file.read() if is_saved(start) else start)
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
