"""Reading FlatBuffers tables by the names of their fields, with every offset checked."""

from __future__ import annotations

import functools
import struct
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
from flatbuffers import encode, packer
from flatbuffers.table import Table

from ferrule import ModelError
from ferrule_tflite.schema import ENUMERATIONS, TABLES

_T = TypeVar("_T")

_FIRST_SLOT = 4  # a vtable starts with its own size and that of its table
_ENUMERATIONS = {kind: dict(enumerate(names.split())) for kind, names in ENUMERATIONS.items()}


class _Field(NamedTuple):
    slot: int
    kind: str
    default: int


@functools.cache
def _fields(layout: str) -> dict[str, _Field]:
    fields = {}
    for index, entry in enumerate(layout.split()):
        if entry != "-":
            name, kind, *default = entry.replace("=", ":").split(":")
            fields[name] = _Field(_FIRST_SLOT + 2 * index, kind, int(*default))
    return fields


class Record:
    """A table of a file, whose fields are read on demand as `schema.py` lays them out.

    A vector of numbers is a view of the file. An absent one is empty; an absent table is `None`.
    """

    def __init__(self, table: Table, layout: str) -> None:
        self._table, self._layout, self._fields = table, layout, _fields(layout)

    @classmethod
    def root(cls, data: bytes) -> Record:
        """The model in a file of at least four bytes."""
        return cls(Table(data, encode.Get(packer.uoffset, data, 0)), TABLES["Model"])

    def read_as(self, layout: str) -> Record:
        """The member of a union, once its type is known."""
        return Record(self._table, layout)

    def __getitem__(self, name: str) -> Any:
        return self._read(name, self._fields[name])

    def position(self, name: str) -> int:
        """Where in the file a field lies, which must be present."""
        return int(self._table.Pos + self._table.Offset(self._fields[name].slot))

    def options(self) -> dict[str, Any]:
        """Every field as plain Python. One that a newer schema has added is named by its slot."""
        options = {name: self[name] for name in self._fields}
        known = len(self._layout.split())
        for index in range(known, known + 4):
            if value := self._read("options", _Field(_FIRST_SLOT + 2 * index, "present", 0)):
                options[f"option {index}"] = value
        vectors = {name: x for name, x in options.items() if isinstance(x, np.ndarray)}
        return options | {name: tuple(x.tolist()) for name, x in vectors.items()}

    def _read(self, name: str, field: _Field) -> Any:
        try:
            return self._value(self._table.Offset(field.slot), field)
        except (struct.error, TypeError, ValueError):
            problem = f"the file is damaged or cut short: a field {name!r} points outside it"
            raise ModelError(problem) from None

    def _value(self, offset: int, field: _Field) -> Any:
        table, kind = self._table, field.kind
        if kind == "present":
            return bool(offset)
        if kind == "text":
            return self._vector(offset, "B").tobytes().decode(errors="replace")
        if kind in TABLES:
            return self._child(table.Pos + offset, kind) if offset else None
        if (item := kind[1:-1]) in TABLES:
            count = len(self._vector(offset, "I"))
            start = table.Vector(offset) if count else 0
            return [self._child(start + 4 * index, item) for index in range(count)]
        if kind.startswith("["):
            return self._vector(offset, item)
        code = "<b" if kind in _ENUMERATIONS else f"<{kind}"
        position = table.Pos + offset
        (number,) = struct.unpack_from(code, table.Bytes, position) if offset else (field.default,)
        return _ENUMERATIONS[kind].get(number, number) if kind in _ENUMERATIONS else number

    def _vector(self, offset: int, code: str) -> Any:
        table = self._table
        start, count = (table.Vector(offset), table.VectorLen(offset)) if offset else (0, 0)
        return encode.GetVectorAsNumpy(f"<{code}", table.Bytes, count, start)

    def _child(self, position: int, kind: str) -> Record:
        return Record(Table(self._table.Bytes, self._table.Indirect(position)), TABLES[kind])


EMPTY = Record(Table(struct.pack("<HHi", 4, 4, 4), 4), "")
"""A table in which every field has its default."""


def entry(items: Sequence[_T], index: int, what: str) -> _T:
    """`items[index]`, for an index that the file gives."""
    if not 0 <= index < len(items):
        raise ModelError(f"the file is damaged: it refers to {what} {index} of {len(items)}")
    return items[index]
