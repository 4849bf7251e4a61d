"""Inputs and outputs that stay on a GPU, by DLPack.

An input's producer is asked to make it ready for the default stream, which a run then waits for. A
run ends only when its results are complete, so any stream may read those at once.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ferrule import _native
from ferrule.errors import FerruleError, InputError, quoted
from ferrule.ir import Array, DType, as_dtype
from ferrule.ir.dtypes import dtype_name
from ferrule.runtime.frameworks import owner_of

_CPU, _CUDA = 1, 2  # DLPack's kinds of device
_DEFAULT_STREAM = 1  # as the protocol calls CUDA's legacy default stream


class DeviceArray:
    """An output on a GPU. Pass it to a `from_dlpack` or to a model; `np.asarray` copies it out."""

    def __init__(self, gpu: _native.Gpu, tensor: _native.Tensor) -> None:
        self._gpu, self._tensor = gpu, tensor

    @property
    def shape(self) -> tuple[int, ...]:
        """Its sizes."""
        return tuple(self._tensor.shape)

    @property
    def dtype(self) -> DType:
        """Its element type."""
        return as_dtype(self._tensor.dtype)

    def __dlpack_device__(self) -> tuple[int, int]:
        return _CUDA, self._gpu.ordinal

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        if dl_device == (_CPU, 0) and copy is not False:
            host: Any = np.asarray(self)
            return host.__dlpack__(**({"max_version": max_version} if max_version else {}))
        if copy or dl_device not in (None, self.__dlpack_device__()):
            raise BufferError("the array can only be shared where it is, or copied to the CPU")
        if stream == 0:
            raise ValueError("stream 0 is ambiguous on CUDA; the default streams are 1 and 2")
        versioned = max_version is not None and max_version[0] >= 1
        return _native.to_dlpack(self._tensor, self._gpu.ordinal, versioned)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("an array on a GPU cannot be read without a copy")
        return np.asarray(self._gpu.download(self._tensor), dtype)

    def __repr__(self) -> str:
        return f"<DeviceArray {self.dtype}{list(self.shape)} on cuda:{self._gpu.ordinal}>"


class DeviceInputs:
    """The inputs of one run that are on its GPU, which it keeps alive."""

    def __init__(self, gpu: _native.Gpu) -> None:
        self._gpu = gpu
        self._capsules: list[object] = []

    @property
    def any_taken(self) -> bool:
        """Whether there is one, so that the results are to stay on the GPU too."""
        return bool(self._capsules)

    def take(self, name: str, value: Any, dtype: DType) -> Any:
        """A row-major input of this type as it lies, and any other on the GPU as a host array.

        A value that is not on a GPU comes back as it is.
        """
        try:
            if (capsule := _capsule(value)) is None:
                return value
            self._capsules.append(capsule)
            tensor, shape, strides = _native.from_dlpack(capsule, self._gpu.ordinal)
        except FerruleError:
            raise
        except Exception as error:
            raise InputError(f"input {quoted(name)} cannot be shared by DLPack: {error}") from None
        if strides is None and tensor.dtype == dtype_name(dtype):
            return tensor
        span = self._gpu.download(tensor)
        return span if shape is None or strides is None else _strided(span, shape, strides)

    def present(self, result: Any) -> Any:
        """A program's result, with each tensor on the GPU as a `DeviceArray`."""
        if isinstance(result, list):
            return list(map(self.present, result))
        return DeviceArray(self._gpu, result) if isinstance(result, _native.Tensor) else result


def _capsule(value: Any) -> object:
    """A value made ready for the default stream, or `None` if it is not on a GPU."""
    if isinstance(value, np.ndarray) or not hasattr(value, "__dlpack_device__"):
        return None
    frontend = None if isinstance(value, DeviceArray) else owner_of(value)
    if frontend is not None and (capsule := frontend.as_capsule(value)) is not None:
        return capsule
    if value.__dlpack_device__()[0] != _CUDA:
        return None
    try:
        return value.__dlpack__(stream=_DEFAULT_STREAM, max_version=(1, 1))
    except TypeError:  # a producer from before DLPack had versions
        return value.__dlpack__(stream=_DEFAULT_STREAM)


def _strided(span: Array, shape: list[int], strides: list[int]) -> Array:
    first = -sum((size - 1) * min(stride, 0) for size, stride in zip(shape, strides, strict=True))
    steps = [stride * span.itemsize for stride in strides]
    return np.ndarray(shape, span.dtype, span.view(np.uint8).data, first * span.itemsize, steps)
