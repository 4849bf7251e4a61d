"""The two ends of DLPack for CUDA memory, as a framework would have them.

They call only the driver, so they serve on a GPU as well as on the stand-in.
"""

import contextlib
import ctypes
import weakref
from types import SimpleNamespace

import ml_dtypes
import numpy as np

from cuda.standin.driver import NON_BLOCKING, Driver

CUDA = 2
LEGACY_STREAM = 1
NO_SYNCHRONIZATION = -1
TYPE_NAMES = {0: "int{}", 1: "uint{}", 2: "float{}", 4: "bfloat{}", 5: "complex{}", 6: "bool"}
BFLOAT = 4


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_uint64),
        ("device_type", ctypes.c_int32),
        ("device", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


_OWNER = (("context", ctypes.c_void_p), ("deleter", ctypes.CFUNCTYPE(None, ctypes.c_void_p)))


class _Managed(ctypes.Structure):
    _fields_ = (("tensor", _Tensor), *_OWNER)


class _Versioned(ctypes.Structure):
    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        *_OWNER,
        ("flags", ctypes.c_uint64),
        ("tensor", _Tensor),
    )


# A capsule keeps a pointer to its name, so these must outlive it.
_USED_NAMES = {b"dltensor": b"used_dltensor", b"dltensor_versioned": b"used_dltensor_versioned"}


def _capsule_function(name, result, *parameters):
    return ctypes.PYFUNCTYPE(result, ctypes.py_object, *parameters)((name, ctypes.pythonapi))


_name_of = _capsule_function("PyCapsule_GetName", ctypes.c_char_p)
_pointer_of = _capsule_function("PyCapsule_GetPointer", ctypes.c_void_p, ctypes.c_char_p)
_rename = _capsule_function("PyCapsule_SetName", ctypes.c_int, ctypes.c_char_p)


def _contents(capsule):
    name = _name_of(capsule)
    kind = {b"dltensor": _Managed, b"dltensor_versioned": _Versioned}[name]
    return kind.from_address(_pointer_of(capsule, name))


def _extent(shape, strides, itemsize):
    """How many bytes an array has before its first element, and how many it spans."""
    if 0 in shape:
        return 0, 0
    reaches = [(size - 1) * stride for size, stride in zip(shape, strides, strict=True)]
    return -sum(min(reach, 0) for reach in reaches), sum(map(abs, reaches)) + itemsize


class DeviceArray:
    """A copy of `array`, with its strides, that a stream of its own has yet to write.

    `offset` is a number of bytes before the data, which goes in the capsule's `byte_offset`.
    `streams` lists the `stream` of each `__dlpack__` call. The memory lives as long as this object
    or any capsule from it.
    """

    def __init__(self, array, *, device=0, offset=0):
        self.streams = []
        self._array, self._device, self._offset = array, device, offset
        self._driver = driver = Driver()
        before, span = _extent(array.shape, array.strides, array.itemsize)
        image = np.zeros(offset + span, np.uint8)
        ctypes.memmove(image.ctypes.data + offset, array.ctypes.data - before, span)
        with driver.context(device):
            self._stream = driver.make("cuStreamCreate", NON_BLOCKING)
            memory = driver.upload(image, self._stream)
        self.address = memory + offset + before
        weakref.finalize(self, self._release, driver, device, self._stream, memory)

    @staticmethod
    def _release(driver, device, stream, memory):
        # A framework recycles memory at once on its own stream, with no wait for other streams.
        with driver.context(device):
            driver("cuMemFreeAsync", memory, stream)
            driver("cuStreamDestroy_v2", stream)

    def __dlpack_device__(self):
        return CUDA, self._device

    def __dlpack__(self, *, stream=None, max_version=None):
        self.streams.append(stream)
        if stream == 0:
            raise ValueError("the protocol forbids stream 0 on CUDA")
        if stream != NO_SYNCHRONIZATION:
            with self._driver.context(self._device):
                self._driver.order(self._stream, stream or LEGACY_STREAM)
        return self._capsule(max_version)

    def _capsule(self, max_version):
        """NumPy makes the capsule, over memory that it never reads, and sees to its deleter."""
        array = self._array
        is_bfloat = array.dtype == ml_dtypes.bfloat16
        interface = {
            "version": 3,
            "data": (self.address, False),
            "typestr": "<u2" if is_bfloat else array.dtype.str,
            "shape": array.shape,
            "strides": array.strides,
        }
        view = np.asarray(SimpleNamespace(__array_interface__=interface, owner=self))
        has_versions = np.lib.NumpyVersion(np.__version__) >= "2.1.0"
        capsule = view.__dlpack__(**({"max_version": max_version} if has_versions else {}))
        tensor = _contents(capsule).tensor
        tensor.device_type, tensor.device = self.__dlpack_device__()
        tensor.data, tensor.byte_offset = self.address - self._offset, self._offset
        if is_bfloat:
            tensor.code = BFLOAT
        return capsule


def to_numpy(source, *, max_version=(1, 0), legacy_stream=False):
    """Copies a CUDA array to the host, on a new stream or the legacy one, as the protocol says."""
    device_type, device = source.__dlpack_device__()
    if device_type != CUDA:
        raise ValueError(f"the array is on a device of type {device_type}")
    driver = Driver()
    with driver.context(device), driver.stream() as own:
        stream = None if legacy_stream else own
        capsule = source.__dlpack__(stream=stream, max_version=max_version)
        return consume(capsule, stream or LEGACY_STREAM, device)


def consume(capsule, stream, device=0):
    """Copies a capsule's array to the host on `stream`, and calls its deleter."""
    with consuming(capsule, device) as tensor:
        return _download(tensor, stream)


@contextlib.contextmanager
def consuming(capsule, device=0):
    """Gives the `DLTensor` in a capsule, and then calls its deleter."""
    managed = _contents(capsule)
    tensor = managed.tensor
    if (tensor.device_type, tensor.device, tensor.lanes) != (CUDA, device, 1):
        raise ValueError(f"the capsule does not hold scalars on CUDA device {device}")
    _rename(capsule, _USED_NAMES[_name_of(capsule)])
    try:
        yield tensor
    finally:
        if managed.deleter:
            managed.deleter(ctypes.addressof(managed))


def _download(tensor, stream):
    dtype = np.dtype(TYPE_NAMES[tensor.code].format(tensor.bits))
    result = np.empty(tensor.shape[: tensor.ndim], dtype)
    if not result.size:
        return result
    strides = result.strides
    if tensor.strides:
        strides = [stride * dtype.itemsize for stride in tensor.strides[: tensor.ndim]]
    before, span = _extent(result.shape, strides, dtype.itemsize)
    driver = Driver()
    with driver.context(tensor.device):
        image = driver.download(tensor.data + tensor.byte_offset - before, span, np.uint8, stream)
    result[...] = np.ndarray(result.shape, dtype, image, before, strides)
    return result
