"""A file's tensors: their types, their quantisation and their contents."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ferrule import ModelError, UnsupportedError
from ferrule.frontend import quoted
from ferrule.ir import (
    FLOAT32,
    MAX_RANK,
    STRING,
    UNKNOWN,
    Array,
    DType,
    Kind,
    TensorType,
    as_dtype,
    dims,
    finite_range,
    kind,
)
from ferrule.limits import MAX_EXPANDED_BYTES
from ferrule_tflite.records import Record, entry
from ferrule_tflite.schema import BLOCKWISE
from ferrule_tflite.sparsity import densified

_PACKED_BITS = {"int2": 2, "int4": 4, "uint4": 4}


class Buffers:
    """The bytes of a file's constants."""

    def __init__(self, data: bytes, records: Sequence[Record]) -> None:
        self._data, self._records = np.frombuffer(data, np.uint8), records

    def __getitem__(self, index: int) -> Array:
        if index == 0:  # the empty one
            return self._data[:0]
        record = entry(self._records, index, "buffer")
        inline: Array = record["data"]
        return inline if inline.size else self.appended(record["offset"], record["size"])

    def appended(self, offset: int, size: int) -> Array:
        """Bytes that follow the FlatBuffer, as in a file of over 2 GB. Offset 0 or 1 is none."""
        if offset <= 1:
            return self._data[:0]
        if offset + size > self._data.size:
            raise ModelError(f"the file is cut short: it should have {offset + size:,} bytes")
        return self._data[offset : offset + size]


@dataclass(frozen=True, eq=False)
class Coding:
    """A code stands for `(code - zero) * scale`. Each `block` of columns shares those two."""

    scale: Array
    zero: Array
    block: int = 1

    def matches(self, other: Coding | None) -> bool:
        """Whether equal codes stand for equal numbers, wherever in a tensor they lie."""
        if other is None or self.scale.size != 1 or other.scale.size != 1:
            return False
        return (self.scale.item(), self.zero.item()) == (other.scale.item(), other.zero.item())


class Tensor:
    """The entry at `index` among a subgraph's `tensors`."""

    def __init__(
        self, record: Record, index: int, tensors: Sequence[Tensor], buffers: Buffers
    ) -> None:
        self.record, self.index, self._tensors, self._buffers = record, index, tensors, buffers

    @cached_property
    def name(self) -> str:
        """What the file calls it, which need not be unique."""
        return str(self.record["name"] or f"tensor_{self.index}")

    @cached_property
    def dtype(self) -> DType:
        """The type of its elements."""
        name = self.record["type"]
        if isinstance(name, int) or name in ("resource", "variant"):
            raise UnsupportedError(f"tensor {quoted(self.name)} has the element type {name}")
        return STRING if name == "string" else as_dtype(name)

    @cached_property
    def shape(self) -> tuple[int, ...]:
        """Its sizes, with 1 for a free one."""
        sizes = self.record["shape"]
        shape = tuple(sizes[: MAX_RANK + 1].tolist())
        span = math.prod(max(size, 1) for size in shape)
        if len(shape) > MAX_RANK or min(shape, default=0) < 0 or span > dims.MAX_SIZE:
            raise self._damaged(f"cannot have the shape {shape}")
        return shape

    @property
    def type(self) -> TensorType:
        """Its type, with the sizes free that its signature leaves so."""
        signature = self.record["shape_signature"]
        free = signature == -1 if len(signature) == len(self.shape) else [False] * len(self.shape)
        shape = (UNKNOWN if is_free else n for n, is_free in zip(self.shape, free, strict=True))
        return TensorType(self.dtype, tuple(shape))

    @cached_property
    def coding(self) -> Coding | None:
        """What its integers stand for, if it is quantised."""
        record = self.record["quantization"]
        if record is None or kind(self.dtype) not in Kind.INTEGER:
            return None
        if record["details_type"]:
            return self._in_blocks(record)
        scale, zero = record["scale"], record["zero_point"]
        if not scale.any():
            return None
        axis = record["axis"] if len(self.shape) > 1 else 0  # old files give a bias its filter's
        shape: tuple[int, ...] = ()
        if scale.size > 1:
            if axis < 0 or self.shape[axis : axis + 1] != (scale.size,):
                raise self._damaged(f"has {scale.size} scales for axis {axis} of {self.shape}")
            shape = (scale.size, *[1] * (len(self.shape) - 1 - axis))
        if zero.size not in (0, 1, scale.size):
            raise self._damaged(f"has {scale.size} scales and {zero.size} zero points")
        return self._checked(scale.reshape(shape), np.resize(zero, shape), 1)

    def _in_blocks(self, record: Record) -> Coding:
        details = record["details"]
        if record["details_type"] != BLOCKWISE or details is None or details["block_shape"].size:
            raise UnsupportedError(
                f"tensor {quoted(self.name)} is not quantised by tensor, channel or column block"
            )
        block, scale = details["block_size"], entry(self._tensors, details["scales"], "tensor")
        if block < 1 or not self.shape or math.prod(scale.shape) * block != math.prod(self.shape):
            raise self._damaged(f"has scales of shape {scale.shape} for blocks of {block}")
        shape, zero = (*self.shape[:-1], self.shape[-1] // block), np.zeros(1, np.int64)
        if details["zero_points"] != -1:
            zero = entry(self._tensors, details["zero_points"], "tensor").array()
        return self._checked(scale.array().reshape(shape), np.resize(zero, shape), block)

    def _checked(self, scale: Array, zero: Array, block: int) -> Coding:
        if not (np.isfinite(scale) & (scale >= 0)).all():
            raise self._damaged("has a scale that is negative or not finite")
        codes = zero.astype(self.dtype)
        if not np.array_equal(codes.astype(zero.dtype), zero):
            raise self._damaged(f"has a zero point outside {finite_range(self.dtype)}")
        return Coding(scale.astype(FLOAT32), codes, block)

    def zeros(self) -> Array:
        """What a variable tensor starts as."""
        self._require_affordable()
        return np.full(self.shape, self.coding.zero if self.coding else 0, self.dtype)

    def array(self) -> Array:
        """The contents of a constant. They are a view of the file where they can be."""
        if self.record["external_buffer"]:
            raise UnsupportedError(
                f"the contents of tensor {quoted(self.name)} are in another file"
            )
        data = self._buffers[self.record["buffer"]]
        if (sparsity := self.record["sparsity"]) is None:
            return self._elements(data, math.prod(self.shape)).reshape(self.shape)
        self._require_affordable()
        try:
            return densified(sparsity, self.shape, lambda count: self._elements(data, count))
        except (IndexError, ValueError):
            raise self._damaged("has sparse indices that do not fit its shape") from None

    def _elements(self, data: Array, count: int) -> Array:
        if self.dtype == STRING and count:
            return self._strings(data, count)
        bits = _PACKED_BITS.get(self.dtype.name, 8 * self.dtype.itemsize)
        if data.size != (size := -(-count * bits // 8)):
            raise self._damaged(f"has {data.size:,} bytes of data, and needs {size:,}")
        if not count:
            return np.empty(0, self.dtype)
        if bits >= 8:
            return data != 0 if self.dtype == bool else np.require(data.view(self.dtype), None, "A")
        # Each field, the lowest first, goes to the top of a byte and back, to extend its sign.
        tops = (data[:, None] << np.arange(8 - bits, -1, -bits, dtype=np.uint8)).ravel()[:count]
        signed = tops.view(np.int8) if kind(self.dtype) is Kind.SIGNED else tops
        return np.asarray(signed >> (8 - bits)).astype(self.dtype)

    def _strings(self, data: Array, count: int) -> Array:
        """Their count comes first, and then the offset of each and of the end."""
        if data.size < 4 * (count + 2):
            raise self._damaged(f"has too few bytes for {count} strings")
        offsets = data[4 : 4 * (count + 2)].view("<u4").tolist()
        if offsets != sorted(offsets) or offsets[-1] > data.size:
            raise self._damaged("has strings that lie outside its data")
        try:
            texts = [data[a:b].tobytes().decode() for a, b in itertools.pairwise(offsets)]
        except UnicodeDecodeError:
            raise UnsupportedError(f"tensor {quoted(self.name)} is not UTF-8 text") from None
        return np.array(texts, STRING)

    def _require_affordable(self) -> None:
        if (size := math.prod(self.shape) * self.dtype.itemsize) > MAX_EXPANDED_BYTES:
            raise UnsupportedError(f"tensor {quoted(self.name)} would expand to {size:,} bytes")

    def _damaged(self, problem: str) -> ModelError:
        return ModelError(f"the file is damaged: tensor {quoted(self.name)} {problem}")
