"""The bytes of a file: a header, the description, the weights, and the weights' checksums.

The header is the same in every format, so that any release can tell a newer file from a damaged
one. The weights are summed in chunks, which threads check while the graph is being lowered.
"""

from __future__ import annotations

import contextlib
import struct
import threading
import zlib
from collections import deque
from collections.abc import Iterable, Iterator
from typing import IO, NamedTuple

from ferrule.errors import ModelError, UnsupportedError
from ferrule.format.impostors import HEAD_SIZE, impostor

MAGIC = b"\x89FERRULE"
ALIGNMENT = 64
CHUNK = 2**25
"""Large, since a thread must wait for the GIL after each chunk."""

_FIELDS = struct.Struct("<8sIIQQ28x")
_CHECKSUM = struct.Struct("<I")
_HEADER_SIZE = _FIELDS.size + _CHECKSUM.size


class Sections(NamedTuple):
    """The parts of a file. All but the weights have been found intact."""

    version: int
    description: bytes
    weights: memoryview
    checksums: memoryview


def aligned(size: int) -> int:
    """The first multiple of `ALIGNMENT` that is not below `size`."""
    return size + -size % ALIGNMENT


def write_sections(
    file: IO[bytes], version: int, description: bytes, weights: Iterable[memoryview], size: int
) -> None:
    """Write a file from front to back. The pieces of `weights` add up to `size` bytes."""
    description = description.ljust(aligned(len(description)))
    fields = _FIELDS.pack(MAGIC, version, zlib.crc32(description), len(description), size)
    file.write(fields + _CHECKSUM.pack(zlib.crc32(fields)) + description)
    checksums, written = [0] * _chunks(size), 0
    for piece in weights:
        file.write(piece)
        rest = piece
        while rest:
            index, room = written // CHUNK, CHUNK - written % CHUNK
            part, rest = rest[:room], rest[room:]
            checksums[index] = zlib.crc32(part, checksums[index])
            written += len(part)
    assert written == size
    file.write(b"".join(map(_CHECKSUM.pack, checksums)))


def read_sections(data: memoryview, newest_version: int) -> Sections:
    """Split a file into its parts, without copying the weights."""
    version, checksum, description_size, weights_size = _read_header(data)
    if version > newest_version:
        raise UnsupportedError(
            f"it is in format {version}, and this Ferrule reads up to format {newest_version}; "
            "upgrade Ferrule"
        )
    weights_start = _HEADER_SIZE + description_size
    weights_end = weights_start + weights_size
    size = weights_end + _chunks(weights_size) * _CHECKSUM.size
    if len(data) < size:
        raise ModelError(f"it is truncated: it has {len(data):,} of its {size:,} bytes")
    if len(data) > size:
        raise ModelError(f"it is corrupted: it has {len(data):,} bytes, and should have {size:,}")
    description = bytes(data[_HEADER_SIZE:weights_start])
    if zlib.crc32(description) != checksum:
        raise ModelError("it is corrupted: its graph does not match its checksum")
    return Sections(version, description, data[weights_start:weights_end], data[weights_end:])


def _read_header(data: memoryview) -> list[int]:
    if what := impostor(bytes(data[:HEAD_SIZE])):
        raise ModelError(f"it is {what}")
    if not MAGIC.startswith(data[: len(MAGIC)]):
        raise ModelError("it is not a .ferrule file; `ferrule.compile` takes other kinds of model")
    if len(data) < _HEADER_SIZE:
        raise ModelError("it is truncated: it ends within its header")
    fields = data[: _FIELDS.size]
    if _CHECKSUM.unpack_from(data, _FIELDS.size) != (zlib.crc32(fields),):
        raise ModelError("it is corrupted: its header does not match its checksum")
    return list(_FIELDS.unpack(fields)[1:])


def _chunks(size: int) -> int:
    return -(-size // CHUNK)


@contextlib.contextmanager
def checking_weights(sections: Sections, helpers: int) -> Iterator[None]:
    """Check the weights on up to `helpers` threads while the block runs, and finish after it.

    Damage is reported in place of any error of the block, which it may well have caused.
    """
    waiting = deque(enumerate(_CHECKSUM.iter_unpack(sections.checksums)))
    unconfirmed = set(range(len(waiting)))

    def work() -> None:
        with contextlib.suppress(IndexError):
            while True:
                index, (checksum,) = waiting.popleft()
                if zlib.crc32(sections.weights[index * CHUNK : (index + 1) * CHUNK]) == checksum:
                    unconfirmed.remove(index)

    threads = []
    with contextlib.suppress(RuntimeError):  # where no thread can start, this one does it all
        for _ in range(min(helpers, len(sections.weights) // CHUNK)):
            thread = threading.Thread(target=work, name="ferrule-checksums")
            thread.start()
            threads.append(thread)
    try:
        yield
    finally:
        work()
        for thread in threads:
            thread.join()
        if unconfirmed:
            raise ModelError("it is corrupted: its weights do not match their checksums") from None
