"""TensorFlow's element types, tensors and attributes, as NumPy's and Python's."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import tensorflow as tf

from ferrule import ModelError, UnsupportedError
from ferrule.ir import MAX_RANK, STRING, Array, DType, as_dtype, dims
from ferrule.limits import MAX_EXPANDED_BYTES

Sizes = tuple[int | None, ...]


def element_type(dtype: Any) -> DType:
    """Ferrule's type for a `tf.DType`, or for its number in a protocol buffer."""
    dtype = tf.as_dtype(dtype).base_dtype
    if dtype.is_quantized or not dtype.is_numpy_compatible:
        raise UnsupportedError(f"Ferrule has no element type like {dtype.name}")
    return as_dtype(dtype.as_numpy_dtype)


def to_array(tensor: Any) -> Array:
    """The elements of a tensor, a variable or what a session returns. Strings become `str`."""
    if isinstance(tensor, bytes):  # NumPy's own string type would drop a trailing NUL
        tensor = np.array(tensor, STRING)
    elif hasattr(tensor, "numpy"):
        return to_array(tensor.numpy())
    array = np.asarray(tensor)
    if array.dtype != STRING:
        return array
    try:
        return np.array([item.decode() for item in array.flat], STRING).reshape(array.shape)
    except UnicodeDecodeError:
        raise UnsupportedError("a string tensor holds bytes that are not UTF-8 text") from None


def decode_tensor(proto: Any) -> Array:
    """The elements of a `TensorProto`. Quantised ones become plain integers, for `Dequantize`."""
    dtype = tf.as_dtype(proto.dtype)
    _require_sound(proto, dtype.size if dtype.is_quantized else element_type(dtype).itemsize)
    try:
        elements = np.asarray(tf.make_ndarray(proto))
    except ValueError:
        shape = decode_shape(proto.tensor_shape)
        raise ModelError(f"a tensor's elements do not fit its shape {shape}") from None
    return elements.view(elements.dtype[0]) if elements.dtype.names else to_array(elements)


def _require_sound(proto: Any, item_size: int) -> None:
    """A tensor may list only its first elements; TensorFlow repeats the last to fill any shape."""
    shape = tuple(dim.size for dim in proto.tensor_shape.dim)
    if len(shape) > MAX_RANK:
        raise UnsupportedError(f"a tensor may have at most {MAX_RANK} dimensions")
    if min(shape, default=0) < 0 or math.prod(filter(None, shape)) > dims.MAX_SIZE:
        raise ModelError(f"no tensor can have the shape {shape}")
    if math.prod(shape) * item_size > MAX_EXPANDED_BYTES:  # no protocol buffer is that large
        raise UnsupportedError(f"a tensor has too few elements to be filled out to {shape}")


def decode_shape(proto: Any) -> Sizes | None:
    """The sizes in a `TensorShapeProto`, or `None` if it does not know the rank."""
    if proto.unknown_rank:
        return None
    return tuple(None if dim.size < 0 else dim.size for dim in proto.dim)


_DECODERS = {
    "s": lambda text: text.decode(errors="replace"),
    "i": int,
    "f": float,
    "b": bool,
    "type": element_type,
    "shape": decode_shape,
    "tensor": decode_tensor,
}


def decode_attribute(proto: Any) -> object:
    """An `AttrValue` as a converter gets it."""
    field = proto.WhichOneof("value") or "list"
    if field in _DECODERS:
        return _DECODERS[field](getattr(proto, field))
    if field != "list" or proto.list.func:
        raise UnsupportedError("one of its attributes is a function, or a function's parameter")
    return tuple(
        decode(item) for field, decode in _DECODERS.items() for item in getattr(proto.list, field)
    )


def to_tensor(array: Array) -> Any:
    """An array as a tensor."""
    return tf.constant(array, tf.string if array.dtype == STRING else None)
