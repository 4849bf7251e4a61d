"""The C library through ctypes. FERRULE_TEST_SDK may name the folder of another build of it."""

import ctypes
import os
import shutil
import weakref
from ctypes import POINTER, c_char_p, c_int, c_int32, c_int64, c_size_t, c_void_p
from importlib import resources
from pathlib import Path

import numpy as np

from ferrule.ir import as_dtype
from ferrule.ir.dtypes import dtype_name
from ferrule.tools.bundling import PROGRAM, write_bundle, write_program

SDK = Path(os.environ.get("FERRULE_TEST_SDK") or str(resources.files("ferrule") / "sdk"))

# As in onnx.proto, from 1.
TYPES = """
    float32 uint8 int8 uint16 int16 int32 int64 string bool float16 float64 uint32 uint64 complex64
    complex128 bfloat16 float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz uint4 int4
    float4_e2m1fn float8_e8m0fnu uint2 int2 float6_e2m3fn float6_e3m2fn
""".split()  # noqa: SIM905


class Tensor(ctypes.Structure):
    _fields_ = (
        *(("type", c_int32), ("rank", c_int32), ("shape", POINTER(c_int64))),
        *(("data", c_void_p), ("owner", c_void_p)),
    )


class Port(ctypes.Structure):
    _fields_ = (
        *(("name", c_char_p), ("type", c_int32), ("rank", c_int32)),
        *(("shape", POINTER(c_int64)), ("size_names", POINTER(c_char_p))),
    )


SIGNATURES = {
    "error": (c_char_p,),
    "type_size": (c_size_t, c_int32),
    "load": (c_void_p, c_char_p, c_int),
    "free": (None, c_void_p),
    "input_count": (c_int, c_void_p),
    "output_count": (c_int, c_void_p),
    "input": (POINTER(Port), c_void_p, c_int),
    "output": (POINTER(Port), c_void_p, c_int),
    "has_state": (c_int, c_void_p),
    "run": (c_int, c_void_p, POINTER(Tensor), POINTER(Tensor)),
    "release": (None, POINTER(Tensor)),
    "session_new": (c_void_p, c_void_p),
    "session_free": (None, c_void_p),
    "session_run": (c_int, c_void_p, POINTER(Tensor), POINTER(Tensor)),
    "session_fork": (c_void_p, c_void_p),
    "session_reset": (None, c_void_p),
}


class Functions:
    """Without their prefix. The library is opened at the first use of one."""

    def __getattr__(self, name):
        (path,) = SDK.glob("libferrule.*")
        function = getattr(ctypes.CDLL(str(path)), f"ferrule_{name}")
        function.restype, function.argtypes = SIGNATURES[name][0], SIGNATURES[name][1:]
        setattr(self, name, function)
        return function


c = Functions()


class CError(Exception):
    def __init__(self):
        super().__init__(c.error().decode(errors="replace"))


def bundled(model, folder):
    write_bundle(model, folder)
    shutil.copytree(SDK, folder, dirs_exist_ok=True)
    return folder / PROGRAM


def loaded(model, folder, threads=0):
    with (path := folder / PROGRAM).open("wb") as file:
        write_program(model, file)
    return CModel(path, threads)


def tensor_of(array):
    shape = (c_int64 * array.ndim)(*array.shape)
    tensor = Tensor(TYPES.index(dtype_name(array.dtype)) + 1, array.ndim, shape, array.ctypes.data)
    tensor.array = array
    return tensor


def array_of(tensor):
    dtype, shape = as_dtype(TYPES[tensor.type - 1]), tensor.shape[: tensor.rank]
    size = int(np.prod(shape)) * c.type_size(tensor.type)
    return np.frombuffer(ctypes.string_at(tensor.data, size), dtype).reshape(shape)


def described(port):
    pairs = ((port.shape[axis], port.size_names[axis]) for axis in range(port.rank))
    shape = tuple(size if name is None else name.decode(errors="replace") for size, name in pairs)
    return (
        port.name.decode(errors="replace"),
        TYPES[port.type - 1],
        None if port.rank < 0 else shape,
    )


class Handle:
    def __init__(self, pointer, free):
        if not pointer:
            raise CError
        self.pointer, self.free = pointer, weakref.finalize(self, free, pointer)

    def call(self, function, feeds):
        """A feed is an array, or a `Tensor` that is passed as it is."""
        given = [feeds[name] for name, *_ in self.inputs]
        tensors = [x if isinstance(x, Tensor) else tensor_of(np.array(x, order="C")) for x in given]
        outputs = (Tensor * len(self.outputs))(*[Tensor(owner=1)] * len(self.outputs))
        try:
            if function(self.pointer, (Tensor * len(tensors))(*tensors), outputs) != 0:
                raise CError
            return {name: array_of(y) for (name, *_), y in zip(self.outputs, outputs, strict=True)}
        finally:
            for output in outputs:
                c.release(output)


class CModel(Handle):
    def __init__(self, path, threads=0):
        super().__init__(model := c.load(os.fsencode(path), threads), c.free)
        self.inputs = [described(c.input(model, i)[0]) for i in range(c.input_count(model))]
        self.outputs = [described(c.output(model, i)[0]) for i in range(c.output_count(model))]

    def run(self, feeds):
        return self.call(c.run, feeds)

    def session(self):
        return CSession(c.session_new(self.pointer), self)


class CSession(Handle):
    def __init__(self, pointer, like):
        super().__init__(pointer, c.session_free)
        self.inputs, self.outputs = like.inputs, like.outputs

    def run(self, feeds):
        return self.call(c.session_run, feeds)

    def fork(self):
        return CSession(c.session_fork(self.pointer), self)

    def reset(self):
        c.session_reset(self.pointer)


def assert_same_bits(actual, expected):
    assert list(actual) == list(expected)
    for name, array in expected.items():
        assert (actual[name].dtype, actual[name].shape) == (array.dtype, array.shape)
        if actual[name].tobytes() != array.tobytes():
            assert_alike(actual[name], array)


def assert_alike(actual, expected):
    """Equal, unless the library is of another build than Python's runtime.

    Another compiler or level of optimisation may round otherwise, and so choose another 8-bit code.
    """
    assert "FERRULE_TEST_SDK" in os.environ or actual.tobytes() == expected.tobytes()
    actual, expected = actual.astype(np.complex128), expected.astype(np.complex128)
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=1)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=0.02 * scale)
