"""Calls NVIDIA's libraries from Python, for tests that play the part of another CUDA program."""

import contextlib
import ctypes

import numpy as np

NON_BLOCKING = 1


class CudaError(Exception):
    def __init__(self, function, status):
        super().__init__(f"{function} returns {status}")
        self.status = status


class Library:
    """A loaded library whose functions raise CudaError, and take NumPy arrays for pointers."""

    def __init__(self, soname):
        self._library = ctypes.CDLL(soname)

    def __call__(self, function, *arguments):
        if status := getattr(self._library, function)(*map(_as_word, arguments)):
            raise CudaError(function, status)

    def make(self, function, *arguments):
        """Calls a function that writes a handle or an address through its first parameter."""
        result = np.zeros(1, np.uint64)
        self(function, result, *arguments)
        return int(result[0])


def _as_word(argument):
    if isinstance(argument, np.ndarray):
        return ctypes.c_void_p(argument.ctypes.data)
    return ctypes.c_void_p(argument) if isinstance(argument, int) else argument


class Driver(Library):
    def __init__(self):
        super().__init__("libcuda.so.1")
        self("cuInit", 0)

    @contextlib.contextmanager
    def context(self, device=0):
        self("cuCtxPushCurrent_v2", self.make("cuDevicePrimaryCtxRetain", device))
        try:
            yield
        finally:
            self.make("cuCtxPopCurrent_v2")

    @contextlib.contextmanager
    def stream(self, flags=NON_BLOCKING):
        stream = self.make("cuStreamCreate", flags)
        try:
            yield stream
        finally:
            self("cuStreamDestroy_v2", stream)

    def order(self, earlier, later):
        """Makes the stream `later` wait for what `earlier` has been given so far."""
        event = self.make("cuEventCreate", 0)
        self("cuEventRecord", event, earlier)
        self("cuStreamWaitEvent", later, event, 0)
        self("cuEventDestroy_v2", event)

    def upload(self, array, stream):
        """The address of new memory, which the stream will fill with the array's bytes."""
        address = self.make("cuMemAlloc_v2", max(array.nbytes, 1))
        self("cuMemcpyHtoDAsync_v2", address, np.ascontiguousarray(array), array.nbytes, stream)
        return address

    def download(self, address, shape, dtype, stream):
        array = np.empty(shape, dtype)
        self("cuMemcpyDtoHAsync_v2", array, address, array.nbytes, stream)
        return array
