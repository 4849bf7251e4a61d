"""`OrtValue`: a handle on an array in the host's memory."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ferrule.frontend import quoted
from ferrule.ir import Array, DType, as_dtype
from ferrule_onnx.standin import errors
from ferrule_onnx.standin.descriptions import tensor_text
from ferrule_onnx.tensors import element_code, element_type


class OrtValue:
    """A tensor, a sequence or an empty optional. One that is asked for on a GPU stays on the host.

    A session on a GPU copies it there for each run.
    """

    def __init__(self, content: Any) -> None:
        self.content = content

    @classmethod
    def ortvalue_from_numpy(
        cls, array: Array, /, device_type: str = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> OrtValue:
        """On the CPU it shares the array's memory, and for any other device it is a copy."""
        return cls(np.asarray(array, order="C") if device_type == "cpu" else np.array(array))

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(cls, data: Array, /, onnx_element_type: int) -> OrtValue:
        """The same bits as another type of that width."""
        return cls(data.view(element_type(onnx_element_type)))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: Any,
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
    ) -> OrtValue:
        """Zeros, of a NumPy type or of one of ONNX's numbers for a type."""
        return cls(np.zeros(shape, _dtype(element_type)))

    @classmethod
    def from_dlpack(cls, data: Any, /) -> OrtValue:
        """It shares the memory of another library's tensor."""
        return cls(np.from_dlpack(data))

    def numpy(self) -> Array:
        """The tensor itself, not a copy."""
        if not isinstance(self.content, np.ndarray):
            raise errors.InvalidArgument("this OrtValue is not a tensor")
        return self.content

    def __array__(self, dtype: DType | None = None, copy: bool | None = None) -> Array:
        return np.array(self.numpy(), dtype) if copy else np.asarray(self.numpy(), dtype)

    def __dlpack__(self, **options: Any) -> Any:
        return self.numpy().__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.numpy().__dlpack_device__()

    def update_inplace(self, data: Array | OrtValue) -> None:
        """Overwrite the tensor with another of its type and size."""
        held, given = self.numpy(), np.asarray(data)
        if (given.dtype, given.size) != (held.dtype, held.size):
            raise errors.InvalidArgument(
                f"{given.dtype}{list(given.shape)} cannot be written to "
                f"{held.dtype}{list(held.shape)}"
            )
        held[...] = given.reshape(held.shape)

    def shape(self) -> list[int]:
        """The tensor's sizes."""
        return list(self.numpy().shape)

    def element_type(self) -> int:
        """ONNX's number for the type of the elements."""
        return element_code(as_dtype(self.numpy().dtype))

    def data_type(self) -> str:
        """As in `tensor(float)` or `seq(tensor(float))`."""
        if self.is_tensor_sequence() and self.content:
            return f"seq({OrtValue(self.content[0]).data_type()})"
        return tensor_text(self.element_type())

    def data_ptr(self) -> int:
        """The address of the first element."""
        return int(self.numpy().ctypes.data)

    def tensor_size_in_bytes(self) -> int:
        """The bytes of all the elements."""
        return self.numpy().nbytes

    def device_name(self) -> str:
        """Where the memory is."""
        return "cpu"

    def has_value(self) -> bool:
        """Whether it is anything but an empty optional."""
        return self.content is not None

    def is_tensor(self) -> bool:
        """Whether it is one dense tensor."""
        return isinstance(self.content, np.ndarray)

    def is_tensor_sequence(self) -> bool:
        """Whether it is a sequence."""
        return isinstance(self.content, list)

    def is_sparse_tensor(self) -> bool:
        """Ferrule has none."""
        return False


def at_address(device_type: str, type_: Any, shape: Sequence[int], address: int) -> OrtValue:
    """The memory that a caller vouches for, as a tensor."""
    if device_type != "cpu":
        raise errors.NotImplemented(
            f"an address on {quoted(device_type)} cannot be bound; bind an OrtValue, or "
            "pass the tensor itself to a model from `ferrule.compile`"
        )
    dtype = _dtype(type_)
    size = math.prod(shape) * dtype.itemsize
    if dtype.hasobject or min(shape, default=0) < 0 or (size and not address):
        raise errors.InvalidArgument(f"cannot bind {dtype}{list(shape)} at the address {address}")
    memory = (ctypes.c_char * size).from_address(address) if size else bytearray()
    return OrtValue(np.frombuffer(memoryview(memory), dtype).reshape(shape))


def _dtype(type_: Any) -> DType:
    return element_type(type_) if isinstance(type_, int) else as_dtype(type_)
