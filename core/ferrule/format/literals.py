"""Literals in a file: numbers lie among the weights, strings and dims in the description."""

from __future__ import annotations

import bisect
import math
import weakref
from collections.abc import Iterator
from typing import Any

import numpy as np

from ferrule.errors import ModelError
from ferrule.format.container import ALIGNMENT, Sections, aligned
from ferrule.format.records import Record, expect, integer, without_empty
from ferrule.format.sizes import SizeReader, SizeWriter
from ferrule.ir import BOOL, STRING, Array, DType, TensorType, Value
from ferrule.ir.nodes import DIM_DTYPES
from ferrule.ops.basic.movement import concrete

FIELDS = ("id", "name", "type", "offset", "strings", "dims")

_WORTH_RELEASING = 2**16


class LiteralWriter:
    """Describes literals and gives each constant a place. No array is fetched until `weights`."""

    def __init__(self, sizes: SizeWriter) -> None:
        self.table: list[dict[str, Any]] = []
        self.weights_size = 0
        self._sizes = sizes
        self._placed: list[Value] = []

    def add(self, number: int, value: Value) -> None:
        """Add a literal to the table."""
        entry = without_empty(id=number, name=value.name, type=self._sizes.type(value.type))
        if not value.is_constant:
            entry["dims"] = self._sizes.dims(np.ravel(_elements(value)))
        elif value.dtype == STRING:
            entry["strings"] = np.ravel(_elements(value)).tolist()
        else:
            entry["offset"] = self.weights_size
            self.weights_size += aligned(math.prod(concrete(value.shape)) * value.dtype.itemsize)
            self._placed.append(value)
        self.table.append(entry)

    def weights(self) -> Iterator[memoryview]:
        """The bytes of the weights. Each is recovered from its target only while it is written."""
        for value in self._placed:
            data = np.ravel(_elements(value)).view(np.uint8)
            yield (data.clip(max=1) if value.dtype == BOOL else data).data
            yield memoryview(bytes(-data.size % ALIGNMENT))


def _elements(value: Value) -> Array:
    elements = value.elements({})
    assert elements is not None
    return elements


class _Loan:
    """A constant's elements, which lie in the file's snapshot until `repay`."""

    __slots__ = ("__weakref__", "_array")

    def __init__(self, array: Array) -> None:
        self._array = array

    def __call__(self) -> Array:
        return self._array

    def repay(self) -> None:
        self._array = self._array.copy()


class LiteralReader:
    """Makes literals whose arrays are views of the file's weights, until `detach`.

    A constant's bytes are released with the last view of them, so the weights are held about once
    while a target lays them out.
    """

    def __init__(self, sizes: SizeReader, sections: Sections) -> None:
        self._sizes, self._weights, self._release = sizes, sections.weights, sections.release
        self._claimed: list[int] = []  # where each constant starts and ends, ascending
        self._loans: weakref.WeakSet[_Loan] = weakref.WeakSet()

    def literal(self, record: Record) -> Value:
        """The value for an entry of the table."""
        type_, name = self._sizes.type(record["type"]), record.get("name", str)
        if not isinstance(type_, TensorType) or concrete(type_.shape) != type_.shape:
            raise ModelError(f"a literal cannot be a {type_}")
        dtype, shape = type_.dtype, concrete(type_.shape)
        if dtype == STRING:
            strings = [expect(item, str) for item in expect(record["strings"], list)]
            return Value.literal(np.array(strings, object).reshape(shape), dtype, name)
        if "dims" in record and dtype in DIM_DTYPES:
            items = self._sizes.dims(record["dims"])
            return Value.literal(np.array(items, object).reshape(shape), dtype, name)
        array = self._view(integer(record["offset"], 0), dtype, shape)
        value, loan = Value.literal(array, dtype, name), _Loan(array)
        value.relocate(loan)
        self._loans.add(loan)
        return value

    def detach(self) -> None:
        """Copy the constants that no target has taken, so that those do not keep the snapshot."""
        for loan in self._loans:
            loan.repay()
        self._loans.clear()

    def _view(self, offset: int, dtype: DType, shape: tuple[int, ...]) -> Array:
        size = math.prod(shape) * dtype.itemsize
        if offset % ALIGNMENT or offset + size > len(self._weights):
            raise ModelError(f"the weights have no {size:,} aligned bytes at offset {offset:,}")
        if size:
            self._claim(offset, offset + size)
        data = np.frombuffer(self._weights, np.uint8, size, offset)
        if size >= _WORTH_RELEASING:  # every view of `data` keeps it alive, as its base
            weakref.finalize(data, self._release, offset, offset + size).atexit = False
        if dtype == BOOL and data.max(initial=0) > 1:
            raise ModelError("a boolean constant holds something other than 0 and 1")
        return data.view(dtype).reshape(shape)

    def _claim(self, start: int, end: int) -> None:
        place = bisect.bisect_right(self._claimed, start)
        if place % 2 or bisect.bisect_left(self._claimed, end) != place:
            raise ModelError("its constants overlap")
        self._claimed[place:place] = start, end
