"""PyTorch's element types, and its tensors as arrays that share their memory."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from ferrule import UnsupportedError
from ferrule.ir import Array, DType, as_dtype

_NUMPY_TYPES = """
    bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64 complex64
    complex128
"""
_ML_DTYPES = "bfloat16 float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz float8_e8m0fnu"

# Both libraries have the same names for them.
_NAMES = {getattr(torch, name): name for name in f"{_NUMPY_TYPES} {_ML_DTYPES}".split()}
_BITS = {
    getattr(torch, name): torch.int16 if name == "bfloat16" else torch.int8
    for name in _ML_DTYPES.split()
}


def element_type(dtype: torch.dtype) -> DType:
    """Ferrule's type for one of PyTorch's."""
    if dtype not in _NAMES:
        raise UnsupportedError(f"Ferrule has no element type like {dtype}")
    return as_dtype(_NAMES[dtype])


def torch_type(dtype: DType) -> torch.dtype:
    """The inverse of `element_type`."""
    result: torch.dtype = getattr(torch, dtype.name)
    return result


def to_array(tensor: torch.Tensor) -> Array:
    """A tensor's elements. Only one that is sparse or not on the CPU is copied."""
    dtype = element_type(tensor.dtype)
    if tensor.is_meta:
        raise UnsupportedError("a tensor on the meta device has no values")
    tensor = tensor.detach() if tensor.layout is torch.strided else tensor.detach().to_dense()
    if tensor.dtype in _BITS:  # PyTorch cannot hand these to NumPy by their type
        tensor = tensor.view(_BITS[tensor.dtype])
    array: Array = tensor.numpy(force=True).view(dtype)
    return array


def to_capsule(tensor: torch.Tensor) -> object | None:
    """A dense tensor on a GPU as a DLPack capsule, ready for that GPU's default stream.

    `Tensor.__dlpack__` takes several times as long. It also refuses a tensor that requires a
    gradient, or that is not on the current GPU.
    """
    if not tensor.is_cuda or tensor.layout is not torch.strided:
        return None
    if tensor.is_conj() or tensor.is_neg():  # which a capsule cannot say
        tensor = tensor.detach().resolve_conj().resolve_neg()
    gpu = tensor.get_device()
    if torch._C._cuda_getCurrentRawStream(gpu):  # 0 is the default stream
        torch.cuda.default_stream(gpu).wait_stream(torch.cuda.current_stream(gpu))
    capsule: object = torch.utils.dlpack.to_dlpack(tensor)  # type: ignore[attr-defined]
    return capsule


def to_tensor(array: Any) -> torch.Tensor:
    """A tensor over an array's memory, which may be a GPU's."""
    if not isinstance(array, np.ndarray):
        # A model's output is complete, so PyTorch is spared looking up a stream to wait on.
        return torch.utils.dlpack.from_dlpack(array.__dlpack__(stream=-1))
    dtype = torch_type(array.dtype)
    if dtype in _BITS:
        return torch.from_numpy(array.view(f"i{array.itemsize}")).view(dtype)
    return torch.from_numpy(array)


def memory_of(tensor: torch.Tensor) -> object:
    """What two tensors have in common if they are the same elements in the same memory."""
    if tensor.layout is not torch.strided or tensor.is_conj() or tensor.is_neg():
        return id(tensor)
    return tensor.device, tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride()


def untraced(function: Callable[..., Any], *arguments: object) -> Any:
    """Call a function where no tracer sees it."""
    with torch._C.DisableTorchFunction(), torch.utils._python_dispatch._disable_current_modes():
        return function(*arguments)
