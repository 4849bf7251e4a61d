"""The bytes of a file: a header, the description, the weights, and the weights' checksums.

The header is the same in every format, so that any release can tell a newer file from a damaged
one. The weights are summed in chunks, which threads read and check side by side.
"""

from __future__ import annotations

import struct
import zlib
from collections.abc import Callable, Iterable
from typing import IO, NamedTuple

from ferrule.errors import ModelError, UnsupportedError
from ferrule.format.snapshot import Snapshot
from ferrule.format.sniffing import HEAD_SIZE, MAGIC, sniff_non_model
from ferrule.parallel import parallel_map

ALIGNMENT = 64
CHUNK = 2**25

_PIECE = 2**19
"""So much is read at a time, and summed while it is in the cache."""

_FIELDS = struct.Struct("<8sIIQQ28x")
_CHECKSUM = struct.Struct("<I")
_HEADER_SIZE = _FIELDS.size + _CHECKSUM.size


class Sections(NamedTuple):
    """The parts of a file, found intact. `release` gives back a range of the weights' memory."""

    version: int
    description: bytes
    weights: memoryview
    release: Callable[[int, int], None]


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


def read_sections(snapshot: Snapshot, newest_version: int) -> Sections:
    """Fetch and check a file's parts."""
    data = snapshot.data
    version, checksum, description_size, weights_size = _read_header(snapshot.fetch(0, HEAD_SIZE))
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
    description = bytes(snapshot.fetch(_HEADER_SIZE, weights_start))
    if zlib.crc32(description) != checksum:
        raise ModelError("it is corrupted: its graph does not match its checksum")
    checksums = [item for (item,) in _CHECKSUM.iter_unpack(snapshot.fetch(weights_end, size))]
    if _sum_chunks(snapshot, weights_start, weights_end) != checksums:
        raise ModelError("it is corrupted: its weights do not match their checksums")

    def release(start: int, end: int) -> None:
        snapshot.release(weights_start + start, weights_start + end)

    return Sections(version, description, data[weights_start:weights_end].toreadonly(), release)


def _read_header(data: memoryview) -> list[int]:
    if what := sniff_non_model(bytes(data)):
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


def _sum_chunks(snapshot: Snapshot, start: int, end: int) -> list[int]:
    """Fetch a range, and give the checksum of each of its chunks."""

    def checksum_from(first: int) -> int:
        checksum, last = 0, min(first + CHUNK, end)
        for at in range(first, last, _PIECE):
            checksum = zlib.crc32(snapshot.fetch(at, min(at + _PIECE, last)), checksum)
        return checksum

    return parallel_map(checksum_from, range(start, end, CHUNK))
