"""Just enough of protobuf's wire format to recognise a model and to leave its weights unread.

Protobuf copies every byte that it parses and gives up at 2 GB. `without_weights` therefore copies
a model without the data of its large tensors, and notes in each where in the file that data lies.
"""

from __future__ import annotations

import io
import itertools
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

CUT_PREFIX = "ferrule.cut."
"""With a field's name, the key of an `external_data` entry whose value is "offset length"."""

_VARINT, _FIXED64, _BYTES, _FIXED32 = 0, 1, 2, 5

_LARGE = 2**14
"""A field of fewer bytes is copied whole."""

_FEW_FIELDS = 16
"""An attribute with more is a list, such as a forest's thresholds, and holds no lone tensor."""

_LONGEST_VARINT, _WINDOW = 10, 1024

_MAX_DEPTH = 100
"""Protobuf's own limit on nested messages."""

_WAYS_TO_TENSORS = {
    "model": {7: "graph", 25: "function"},
    "function": {7: "node"},
    "graph": {1: "node", 5: "tensor"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph"},
}
"""For each kind of message, the numbers and kinds of the fields that may lead to a tensor."""

_PLAIN_DATA = {4: "float_data", 9: "raw_data", 10: "double_data"}
"""The fields of a tensor whose bytes are those of a little-endian array."""

_EXTERNAL_DATA, _KEY, _VALUE = 13, 1, 2
_IR_VERSION, _GRAPH = 1, 7
_MODEL_FIELDS = {1: _VARINT, 5: _VARINT} | dict.fromkeys((2, 3, 4, 6, 7, 8, 14, 20, 25, 26), _BYTES)
_FIELDS_TO_RECOGNIZE = 64


class WireError(Exception):
    """Bytes are not a protobuf message."""


class _Field(NamedTuple):
    """A field lies from `start` to `end`; if it has a length, its contents begin at `contents`."""

    number: int
    wire_type: int
    start: int
    contents: int
    end: int

    @property
    def is_large(self) -> bool:
        return self.end - self.contents >= _LARGE


def text(field: str | bytes) -> str:
    """A string field as text. Protobuf hands over one that is not UTF-8 as bytes."""
    return field if isinstance(field, str) else field.decode(errors="backslashreplace")


def starts_like_a_model(file: BinaryIO) -> bool:
    """Whether a file has a model's fields as far as its graph, which may be cut short."""
    seen = set()
    try:
        for field in itertools.islice(_fields(file, 0, _size(file)), _FIELDS_TO_RECOGNIZE):
            if _MODEL_FIELDS.get(field.number) != field.wire_type:
                return False
            seen.add(field.number)
            if seen >= {_IR_VERSION, _GRAPH}:
                return True
    except WireError:
        pass
    return False


def without_weights(file: BinaryIO) -> bytes:
    """A serialised model in which a `CUT_PREFIX` entry stands for each large tensor's data."""
    return _slim(file, "model", 0, _size(file), 0)


def _slim(file: BinaryIO, message: str, start: int, end: int, depth: int) -> bytes:
    if depth > _MAX_DEPTH:
        raise WireError("its messages are nested too deeply")
    parts, copied = [], start
    for field, replacement in _replacements(file, message, start, end, depth):
        parts += [_read(file, copied, field.start), replacement]
        copied = field.end
    return b"".join([*parts, _read(file, copied, end)])


def _replacements(
    file: BinaryIO, message: str, start: int, end: int, depth: int
) -> Iterator[tuple[_Field, bytes]]:
    """The fields of a message that hold weights, each with the bytes to put in its place."""
    if message == "tensor":
        # Data that comes in several pieces is rare, and left to protobuf.
        pieces = (item for item in _whole_fields(file, start, end) if item.number in _PLAIN_DATA)
        data = list(itertools.islice(pieces, 2))
        if len(data) == 1 and data[0].is_large:
            yield data[0], _note_of(data[0])
        return
    if message == "attribute":
        fields: Iterator[_Field] = itertools.islice(_whole_fields(file, start, end), _FEW_FIELDS)
    else:
        fields = _whole_fields(file, start, end, at_least=_LARGE)
    for field in fields:
        if field.is_large and (inner := _WAYS_TO_TENSORS[message].get(field.number)):
            slim = _slim(file, inner, field.contents, field.end, depth + 1)
            yield field, _encode(field.number, slim)


def _note_of(data: _Field) -> bytes:
    key, place = (
        CUT_PREFIX + _PLAIN_DATA[data.number],
        f"{data.contents} {data.end - data.contents}",
    )
    return _encode(_EXTERNAL_DATA, _encode(_KEY, key.encode()) + _encode(_VALUE, place.encode()))


def _whole_fields(file: BinaryIO, start: int, end: int, at_least: int = 0) -> Iterator[_Field]:
    for field in _fields(file, start, end, at_least):
        if field.end > end:
            raise WireError(f"the field at byte {field.start} lacks {field.end - end} bytes")
        yield field


def _fields(file: BinaryIO, start: int, end: int, at_least: int = 0) -> Iterator[_Field]:
    """The fields that begin in a range, and have `at_least` so many bytes or go past its end.

    The caller may move about the file between them.
    """
    window, base = b"", start
    while start < end:
        if start + 2 * _LONGEST_VARINT > base + len(window):  # a tag and a length may not be in it
            window, base = _read(file, start, start + _WINDOW), start
        tag, contents = _read_varint(window, base, start)
        number, wire_type = tag >> 3, tag & 7
        if number == 0 or wire_type not in (_VARINT, _FIXED64, _BYTES, _FIXED32):
            raise WireError(f"byte {start} does not begin a field")
        if wire_type == _BYTES:
            length, contents = _read_varint(window, base, contents)
            stop = contents + length
        elif wire_type == _VARINT:
            _, stop = _read_varint(window, base, contents)
        else:
            stop = contents + (8 if wire_type == _FIXED64 else 4)
        if stop - contents >= at_least or stop > end:
            yield _Field(number, wire_type, start, contents, stop)
        start = stop


def _read_varint(window: bytes, base: int, position: int) -> tuple[int, int]:
    """The number at a file's `position`, and the position after it. `window` starts at `base`."""
    at = position - base
    if at < len(window) and window[at] < 0x80:
        return window[at], position + 1
    number = shift = 0
    for byte in window[at : at + _LONGEST_VARINT]:
        number |= (byte & 0x7F) << shift
        shift += 7
        if byte < 0x80:
            return number, position + shift // 7
    raise WireError(f"the number at byte {position} has no end")


def _encode(number: int, contents: bytes) -> bytes:
    return _varint(number << 3 | _BYTES) + _varint(len(contents)) + contents


def _varint(number: int) -> bytes:
    encoded = bytearray()
    while number >= 0x80:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*encoded, number])


def _read(file: BinaryIO, start: int, end: int) -> bytes:
    file.seek(start)
    return file.read(end - start)


def _size(file: BinaryIO) -> int:
    return file.seek(0, io.SEEK_END)
