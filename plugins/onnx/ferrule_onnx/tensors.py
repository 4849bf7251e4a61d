"""ONNX's element types, and its tensors as arrays."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from ferrule import FerruleError, ModelError, UnsupportedError
from ferrule.frontend import BulkReader, quoted
from ferrule.ir import BOOL, INT64, MAX_RANK, STRING, Array, DType, Kind, as_dtype, dims, kind
from ferrule.limits import MAX_EXPANDED_BYTES
from ferrule_onnx.protos import GraphProto, SparseTensorProto, TensorProto
from ferrule_onnx.storage import Storage, needs_a_path
from ferrule_onnx.wire import CUT_PREFIX, text

_NAMES = """
    float32 uint8 int8 uint16 int16 int32 int64 object bool float16 float64 uint32 uint64 complex64
    complex128 bfloat16 float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz uint4 int4
    float4_e2m1fn float8_e8m0fnu uint2 int2 float6_e2m3fn float6_e3m2fn
"""
_CODES = {name: code for code, name in enumerate(_NAMES.split(), 1)}
_TYPE_NAMES = dict(enumerate(_CODES, 1))

_PACKED_BITS = {
    **dict.fromkeys(("uint2", "int2"), 2),
    **dict.fromkeys(("uint4", "int4", "float4_e2m1fn"), 4),
    **dict.fromkeys(("float6_e2m3fn", "float6_e3m2fn"), 6),
}
_TYPED_FIELDS = {
    "float32": ("float_data", "f4"),
    "complex64": ("float_data", "f4"),
    "float64": ("double_data", "f8"),
    "complex128": ("double_data", "f8"),
    "int64": ("int64_data", "i8"),
    "uint32": ("uint64_data", "u8"),
    "uint64": ("uint64_data", "u8"),
}
"""Where a tensor without `raw_data` has its elements, and as what. The rest use `int32_data`."""

_BYTE: DType = np.dtype(np.uint8)


@functools.cache
def element_type(onnx_code: int) -> DType:
    """The element type for one of `TensorProto.DataType`."""
    if onnx_code <= 0:
        raise ModelError(f"{onnx_code} is not the code of an element type")
    if onnx_code not in _TYPE_NAMES:
        raise UnsupportedError(f"the element type with code {onnx_code} is not known")
    return as_dtype(_TYPE_NAMES[onnx_code])


def element_code(dtype: DType) -> int:
    """The inverse of `element_type`."""
    return _CODES[dtype.name]


class Weights(Mapping[str, Array]):
    """A graph's initializers. Each is read when it is asked for, and is not kept."""

    def __init__(self, graph: GraphProto, storage: Storage | None) -> None:
        self._storage = storage
        self._tensors: dict[str, TensorProto | SparseTensorProto] = {}
        self._tensors.update((text(item.name), item) for item in graph.initializer)
        self._tensors.update((text(item.values.name), item) for item in graph.sparse_initializer)
        for tensor in graph.initializer:
            if storage is not None and tensor.data_location == TensorProto.EXTERNAL:
                # All the files are noted before any is read. One that is not needed may be missing.
                with contextlib.suppress(ModelError):
                    storage.neighbor(_entries(tensor).get("location", ""))

    def discard(self, names: Iterable[str]) -> None:
        """Forget any that have these names."""
        for name in names:
            self._tensors.pop(name, None)

    def read(self, names: Iterable[str]) -> list[Array]:
        """Several together, which is quicker."""
        bulk = BulkReader()
        arrays = [self._read(name, bulk) for name in names]
        bulk.finish()
        return arrays

    def _read(self, name: str, bulk: BulkReader | None) -> Array:
        tensor = self._tensors[name]
        with about(f"initializer {quoted(name)}"):
            return read_tensor(tensor, self._storage, bulk)

    def __getitem__(self, name: str) -> Array:
        return self._read(name, None)

    def __contains__(self, name: object) -> bool:
        return name in self._tensors

    def __iter__(self) -> Iterator[str]:
        return iter(self._tensors)

    def __len__(self) -> int:
        return len(self._tensors)


@contextlib.contextmanager
def about(subject: str) -> Iterator[None]:
    """Begin the message of any error with the part of the model that it is about."""
    try:
        yield
    except FerruleError as error:
        raise type(error)(f"{subject}: {error}") from None


def read_tensor(
    tensor: TensorProto | SparseTensorProto, storage: Storage | None, bulk: BulkReader | None = None
) -> Array:
    """A tensor's elements. `storage` is where its model came from, if that was serialised.

    Elements that are stored as they will be used are left for `bulk` to read.
    """
    if isinstance(tensor, SparseTensorProto):
        return _densify(tensor, storage)
    if tensor.HasField("segment"):
        raise UnsupportedError("it is stored in segments")
    dtype, shape = element_type(tensor.data_type), _shape(tensor.dims)
    count = math.prod(shape)
    if dtype == STRING:
        return _strings(tensor.string_data, count).reshape(shape)
    if (elements := _raw_elements(tensor, dtype, count, storage, bulk)) is None:
        elements = _typed_elements(tensor, dtype, count)
    return (elements.view(_BYTE) != 0 if dtype == BOOL else elements).reshape(shape)


def _shape(sizes: Sequence[int]) -> tuple[int, ...]:
    shape = tuple(sizes)
    if len(shape) > MAX_RANK:
        raise UnsupportedError(f"it has {len(shape)} dimensions, and the limit is {MAX_RANK}")
    if min(shape, default=0) < 0 or math.prod(filter(None, shape)) > dims.MAX_SIZE:
        raise ModelError(f"no tensor can have the shape {shape}")
    return shape


def _require_length(found: int, needed: int, unit: str) -> None:
    if found != needed:
        raise ModelError(f"it has {found} {unit}, but its shape and type call for {needed}")


def _strings(encoded: Sequence[bytes], count: int) -> Array:
    _require_length(len(encoded), count, "strings")
    try:
        return np.array([item.decode() for item in encoded], STRING)
    except UnicodeDecodeError:
        raise ModelError("it has a string that is not UTF-8") from None


def _raw_elements(
    tensor: TensorProto, dtype: DType, count: int, storage: Storage | None, bulk: BulkReader | None
) -> Array | None:
    """The elements of a tensor that holds them as bytes, wherever those are."""
    bits = _packed_bits(dtype)
    stored, stored_count = (_BYTE, _packed_size(count, bits)) if bits else (dtype, count)
    size = stored_count * stored.itemsize
    if place := _place_in_file(tensor, dtype, size, storage):
        file, offset = place
        data = file.read(offset, stored_count, stored, None if bits or dtype == BOOL else bulk)
    elif raw := tensor.raw_data:
        _require_length(len(raw), size, "bytes")
        data = np.frombuffer(raw, stored)
    else:
        return None
    return _unpack(data, bits, count).view(dtype) if bits else data


def _place_in_file(
    tensor: TensorProto, dtype: DType, size: int, storage: Storage | None
) -> tuple[Storage, int] | None:
    """The file and offset of a tensor's `size` bytes, if protobuf does not have them."""
    entries = _entries(tensor)
    if tensor.data_location == TensorProto.EXTERNAL:
        location = entries.get("location", "")
        if storage is None:
            raise needs_a_path(location)
        file, offset = storage.neighbor(location), entries.get("offset", "0")
        _require_length(_byte_count(entries.get("length", "0")) or size, size, "bytes")
        return file, _byte_count(offset)
    for field in ("raw_data", _typed_field(dtype)[0]):
        if storage is not None and (note := entries.get(CUT_PREFIX + field)):
            offset, _, length = note.partition(" ")
            _require_length(_byte_count(length), size, "bytes")
            return storage, _byte_count(offset)
    return None


def _entries(tensor: TensorProto) -> dict[str, str]:
    return {entry.key: text(entry.value) for entry in tensor.external_data}


def _byte_count(entry: str) -> int:
    if not entry.isdecimal():
        raise ModelError(f"its external data has {quoted(entry)} as an offset or length")
    return int(entry)


@functools.cache
def _packed_bits(dtype: DType) -> int | None:
    return _PACKED_BITS.get(dtype.name)


@functools.cache
def _typed_field(dtype: DType) -> tuple[str, str]:
    return _TYPED_FIELDS.get(dtype.name, ("int32_data", "i4"))


def _typed_elements(tensor: TensorProto, dtype: DType, count: int) -> Array:
    field, field_dtype = _typed_field(dtype)
    numbers: Array = np.array(getattr(tensor, field), field_dtype)
    bits = _packed_bits(dtype)
    if bits in (2, 4):  # each number is a packed byte; six-bit elements come one by one
        _require_length(len(numbers), _packed_size(count, bits), "packed values")
        return _unpack(numbers.astype(_BYTE), bits, count).view(dtype)
    _require_length(len(numbers), count * (2 if kind(dtype) is Kind.COMPLEX else 1), "values")
    if dtype.itemsize < numbers.itemsize:  # each number holds an element's bits
        numbers = numbers.astype(f"u{dtype.itemsize}")
    return (numbers & 0x3F if bits else numbers).view(dtype)


def _packed_size(count: int, bits: int) -> int:
    return -(-count * bits // 8)


def _unpack(packed: Array, bits: int, count: int) -> Array:
    """A byte for each element of a stream that fills bytes from their low bits up."""
    group_bits = math.lcm(bits, 8)
    if spare := -len(packed) % (group_bits // 8):
        packed = np.concatenate([packed, np.zeros(spare, _BYTE)])
    groups = packed.reshape(-1, group_bits // 8)
    elements = np.empty((len(groups), group_bits // bits), _BYTE)
    for index in range(group_bits // bits):
        byte, shift = divmod(index * bits, 8)
        column = groups[:, byte] >> shift
        if shift + bits > 8:
            column |= groups[:, byte + 1] << (8 - shift)
        elements[:, index] = column & (2**bits - 1)
    return elements.reshape(-1)[:count]


def _densify(tensor: SparseTensorProto, storage: Storage | None) -> Array:
    shape, values = _shape(tensor.dims), read_tensor(tensor.values, storage)
    if math.prod(shape) * values.itemsize > MAX_EXPANDED_BYTES:
        raise UnsupportedError(f"it is sparse, and too large at {shape} to be made dense")
    dense: Array = (
        np.full(shape, "", STRING) if values.dtype == STRING else np.zeros(shape, values.dtype)
    )
    if values.size:
        indices = read_tensor(tensor.indices, storage)
        dense.reshape(-1)[_flat_indices(indices, values.size, shape)] = values.reshape(-1)
    return dense


def _flat_indices(indices: Array, count: int, shape: tuple[int, ...]) -> Array:
    """A sparse tensor gives each value either one row-major index or one index for each axis."""
    if kind(indices.dtype) not in Kind.INTEGER or indices.shape not in (
        (count,),
        (count, len(shape)),
    ):
        raise ModelError(f"it has {count} values, but {indices.dtype} indices of {indices.shape}")
    limits = shape if indices.ndim == 2 else (math.prod(shape),)
    coordinates = indices.astype(INT64).reshape(count, len(limits))
    if ((coordinates < 0) | (coordinates >= limits)).any():
        raise ModelError(f"it has an index outside its shape {shape}")
    return np.asarray(np.ravel_multi_index(tuple(coordinates.T), limits))
