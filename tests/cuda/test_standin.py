"""The stand-in runs correct CUDA programs, and catches each kind of fault planted in one."""

import ctypes
import re

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from cuda.standin.dlpack import DeviceArray, consume, to_numpy
from cuda.standin.driver import CudaError, Driver, Library

HEADER = """
template <int N> struct Words { long long values[N]; };
struct alignas(16) Four { unsigned values[4]; };

template <int Barriers> void reverse_twice(unsigned* x, unsigned t) {
  __shared__ unsigned tile[256];
  for (int round = 0; round < 2; ++round) {
    tile[t] = x[t];
    if (Barriers & 1) __syncthreads();
    x[t] = tile[255 - t] + 1;
    if (Barriers & 2) __syncthreads();
  }
}

template <bool Barrier> void swap_neighbours(unsigned* x, unsigned t) {
  __shared__ unsigned tile[256];
  tile[t] = x[t];
  if (Barrier) __syncwarp(); else __shfl_sync(~0u, t, 0);
  x[t] = tile[t ^ 1];
}
"""

RAMP = np.arange(256, dtype=np.uint32)
POISON = 0x7FF57FF5

# Each is the body of a kernel of two blocks, where `x` is a block's own copy of RAMP, `all` the
# first block's, and `t` the thread.
CORRECT = {
    "increment": ("x[t] += 1;", RAMP + 1),
    "barriers": ("reverse_twice<3>(x, t);", RAMP + 2),
    "warp_barrier": ("swap_neighbours<true>(x, t);", RAMP ^ 1),
    "shuffle": ("x[t] = __shfl_sync(~0u, t, 3);", RAMP // 32 * 32 + 3),
    "shuffle_xor": ("x[t] = __shfl_xor_sync(~0u, t, 5);", RAMP ^ 5),
    "shuffle_up": ("x[t] = __shfl_up_sync(~0u, t, 2);", np.where(RAMP % 32 < 2, RAMP, RAMP - 2)),
    "warp_vote": ("x[t] = __any_sync(~0u, t == 70);", RAMP // 32 == 2),
    "block_vote": ("x[t] = __syncthreads_or(t == 70) + 2 * __syncthreads_or(0);", RAMP * 0 + 1),
    "warps_exit_apart": ("if (t < 64) return; x[t] = __shfl_xor_sync(~0u, t, 0);", RAMP),
    "atomics": ("atomicAdd(x + t / 2 * 2, 1);", RAMP + 2 * (RAMP % 2 == 0)),
    "same_value": ("x[0] = gridDim.x;", np.where(RAMP, RAMP, 2)),
    "fresh_shared": ("__shared__ unsigned s[256]; x[t] = s[t]; s[t] = 0;", RAMP * 0 + POISON),
}

FAULTY = {
    "write_past_end": ("all[512] = 0;", "writes 4 bytes out of bounds, at offset 2048 of .* 2048"),
    "read_before_start": ("x[t] = ((char*)all)[-1];", "reads 1 bytes out of bounds, at offset -1"),
    "host_pointer": ("x[t] = *(unsigned*)w.values[1];", "which is not device memory"),
    "misaligned": ("Four four = *(Four*)(x + 2); x[t] = four.values[0];", "misaligned"),
    "past_shared": ("__shared__ int s[255]; s[t] = 0;", "indexes an array out of bounds"),
    "division": ("x[t] = 7 / x[t];", "thread 0 .* divides an integer by zero"),
    "no_barrier_before_read": ("reverse_twice<2>(x, t);", "race in shared memory"),
    "no_barrier_before_write": ("reverse_twice<1>(x, t);", "race in shared memory"),
    "no_warp_barrier": ("swap_neighbours<false>(x, t);", "race in shared memory"),
    "blocks_collide": ("all[t] = blockIdx.x;", "race in global memory.* another block"),
    "divergent_shuffle": ("if (t % 32) __shfl_sync(~0u, t, 1);", "diverges.*exited.*__shfl_sync"),
    "divergent_barrier": ("if (t < 128) __syncthreads();", "diverges.*__syncthreads.*exited"),
    "two_barriers": ("if (t < 32) __syncthreads(); else __syncthreads();", "diverges"),
}

SOURCE = '#include "test/header.h"\n' + "".join(
    f'extern "C" __global__ void __launch_bounds__(256) {name}(const Words<2> w) {{\n'
    "unsigned *all = (unsigned*)w.values[0], *x = all + 256 * blockIdx.x, t = threadIdx.x;\n"
    f"{body}\n}}\n"
    for name, (body, _) in (CORRECT | FAULTY).items()
)


def words(*values):
    return np.array(values, np.uint64)


def integers(*values):
    return np.array(values, np.int32)


def strings(*texts):
    return (ctypes.c_char_p * len(texts))(*map(str.encode, texts))


class Program(Driver):
    """A CUDA program with the kernels above."""

    def __init__(self):
        super().__init__()
        nvrtc = Library("libnvrtc.so.13")
        header = (1, strings(HEADER), strings("test/header.h"))
        program = nvrtc.make("nvrtcCreateProgram", SOURCE.encode(), b"test.cu", *header)
        nvrtc("nvrtcCompileProgram", program, 2, strings("-std=c++20", "-arch=sm_90"))
        size = words(0)
        nvrtc("nvrtcGetCUBINSize", program, size)
        self.image = np.empty(size, np.uint8)
        nvrtc("nvrtcGetCUBIN", program, self.image)
        nvrtc("nvrtcDestroyProgram", words(program))
        with self.context():
            self.module = self.make("cuModuleLoadData", self.image)
            self.pool = self.make(
                "cuMemPoolCreate", np.r_[integers(1, 0, 1), integers(0).repeat(19)]
            )

    def launch(self, name, address, stream, blocks=2, parameter_bytes=16):
        kernel = self.make("cuModuleGetFunction", self.module, name.encode())
        parameters, size = words(address, RAMP.ctypes.data), words(parameter_bytes)
        extra = words(1, parameters.ctypes.data, 2, size.ctypes.data, 0)
        self("cuLaunchKernel", kernel, blocks, 1, 1, 256, 1, 1, 0, stream, None, extra)

    def ramps(self, stream):
        return self.upload(np.tile(RAMP, 2), stream)

    def read(self, address, stream):
        return self.download(address, (2, 256), np.uint32, stream)


@pytest.fixture(scope="module")
def program(standin):  # noqa: ARG001
    return Program()


@pytest.fixture
def cuda(standin, program):
    with program.context():
        yield program
    assert standin.violations() == []


@pytest.fixture
def stream(cuda):
    with cuda.stream() as stream:
        yield stream


@pytest.fixture
def other(cuda):
    with cuda.stream() as stream:
        yield stream


@pytest.fixture
def caught(standin):
    def check(pattern):
        violations = standin.violations()
        assert violations
        assert re.search(pattern, violations[0])

    return check


@pytest.fixture
def refused(caught):
    def check(pattern, function, *arguments, **keywords):
        with pytest.raises(CudaError):
            function(*arguments, **keywords)
        caught(pattern)

    return check


@pytest.mark.parametrize("name", CORRECT)
def test_correct_kernel(cuda, stream, name):
    x = cuda.ramps(stream)
    cuda.launch(name, x, stream)
    assert_array_equal(cuda.read(x, stream), [CORRECT[name][1]] * 2)


@pytest.mark.parametrize("name", FAULTY)
def test_faulty_kernel(cuda, stream, caught, name):
    cuda.launch(name, cuda.ramps(stream), stream)
    caught(f"kernel {name}: .*{FAULTY[name][1]}")


def test_a_fault_is_late_and_sticky(cuda, stream, refused):
    cuda.launch("write_past_end", cuda.ramps(stream), stream)
    with pytest.raises(CudaError, match="700"):
        cuda("cuStreamSynchronize", stream)
    refused("out of bounds", cuda.make, "cuMemAlloc_v2", 4)


def test_bad_launches(cuda, stream, refused):
    x = cuda.ramps(stream)
    refused("grid of 0", cuda.launch, "increment", x, stream, blocks=0)
    refused("takes 16 bytes", cuda.launch, "increment", x, stream, parameter_bytes=8)
    with cuda.context(1):
        refused("another context", cuda.launch, "increment", x, stream)
        foreign = cuda.ramps(None)
        cuda("cuStreamSynchronize", None)
    cuda.launch("increment", foreign, stream)
    refused("memory of device 1", cuda.read, x, stream)


def test_a_context_is_needed(program, refused):
    refused("no context", program.make, "cuMemAlloc_v2", 4)


def test_images_are_checked(standin, cuda, refused):
    damaged = cuda.image.copy()
    damaged[-1] ^= 1
    with pytest.raises(CudaError, match="200"):
        cuda.make("cuModuleLoadData", damaged)
    with standin.changed(capability=80):
        refused("sm_90 on a device of sm_80", cuda.make, "cuModuleLoadData", cuda.image)


def test_missing_synchronization(cuda, stream, other, caught):
    x = cuda.ramps(stream)
    assert (cuda.read(x, other) == POISON).all()
    caught("an upload races with a download")


def test_events_and_the_legacy_stream_order_work(cuda, stream, other):
    x = cuda.ramps(stream)
    cuda.order(stream, other)
    cuda.launch("increment", x, other)
    cuda.order(other, None)
    with cuda.stream(flags=0) as blocking:
        assert_array_equal(cuda.read(x, blocking)[0], RAMP + 1)


def test_the_context_waits_for_every_stream(cuda, stream, other):
    x = cuda.ramps(stream)
    cuda("cuCtxSynchronize")
    assert_array_equal(cuda.read(x, other)[0], RAMP)


def test_the_host_cannot_touch_device_memory(cuda, stream, caught):
    x = cuda.ramps(stream)
    cuda("cuStreamSynchronize", stream)
    ctypes.string_at(x, 4)
    caught("host code dereferences")


def test_memory_is_ordered_by_streams(cuda, stream, other, caught):
    x = cuda.make("cuMemAllocFromPoolAsync", 2048, cuda.pool, stream)
    cuda("cuMemFreeAsync", x, stream)
    cuda.launch("increment", x, stream)
    caught("which is freed")

    x = cuda.make("cuMemAllocFromPoolAsync", 2048, cuda.pool, stream)
    cuda.order(stream, other)
    cuda.launch("increment", x, other)
    cuda("cuMemFreeAsync", x, stream)
    caught("a free races with kernel increment")


def test_a_pool_reuses_memory_in_stream_order(cuda, stream, other):
    first = cuda.make("cuMemAllocFromPoolAsync", 4096, cuda.pool, stream)
    cuda.launch("increment", first, stream)
    cuda("cuMemFreeAsync", first, stream)
    assert cuda.make("cuMemAllocFromPoolAsync", 4096, cuda.pool, other) != first
    assert cuda.make("cuMemAllocFromPoolAsync", 4096, cuda.pool, stream) == first
    assert (cuda.read(first, stream) == POISON).all()


def test_memory_is_counted_and_limited(standin, cuda):
    with standin.changed(memory_limit=standin.counters()["live_bytes"] + 100):
        with standin.counting() as change:
            x = cuda.make("cuMemAlloc_v2", 60)
        with pytest.raises(CudaError, match=r"returns 2$"):
            cuda.make("cuMemAlloc_v2", 60)
        cuda("cuMemFree_v2", x)
        cuda.make("cuMemAlloc_v2", 60)
    assert +change == {"allocations": 1, "live_allocations": 1, "live_bytes": 60}


def end_capture(cuda, stream):
    graph = words(0)
    cuda("cuStreamEndCapture", stream, graph)
    return int(graph[0])


def test_a_graph_runs_only_when_launched(cuda, stream):
    x = cuda.ramps(stream)
    cuda("cuStreamBeginCapture_v2", stream, 1)
    cuda.launch("increment", x, stream)
    instance = cuda.make("cuGraphInstantiateWithFlags", end_capture(cuda, stream), 0)
    for launches in range(3):
        assert_array_equal(cuda.read(x, stream)[1], RAMP + launches)
        cuda("cuGraphLaunch", instance, stream)


@pytest.mark.parametrize(
    "illegal",
    [
        lambda cuda, stream, x: cuda("cuStreamSynchronize", stream),
        lambda cuda, stream, x: cuda.make("cuMemAlloc_v2", 4),
        lambda cuda, stream, x: cuda("cuMemFreeAsync", x, stream),
        lambda cuda, stream, x: cuda.read(x, stream),
    ],
)
def test_an_illegal_call_invalidates_a_capture(cuda, stream, refused, illegal):
    x = cuda.ramps(stream)
    cuda("cuStreamBeginCapture_v2", stream, 1)
    refused("during a capture", illegal, cuda, stream, x)
    with pytest.raises(CudaError, match="901"):
        end_capture(cuda, stream)


GRID = np.arange(24, dtype=np.float32).reshape(4, 6)


@pytest.mark.parametrize("max_version", [None, (1, 0)])
@pytest.mark.parametrize(
    "array",
    [GRID, GRID.T[::-2], GRID[:0], GRID[1, 2, ...], GRID > 3, GRID.astype(ml_dtypes.bfloat16)],
)
@pytest.mark.usefixtures("cuda")
def test_dlpack_round_trip(standin, array, max_version):
    with standin.counting() as change:
        copy = to_numpy(DeviceArray(array, device=1, offset=8), max_version=max_version)
    assert_array_equal(copy, array, strict=True)
    assert change["live_allocations"] == 0


def test_dlpack_on_the_wrong_stream(stream, other, caught):
    source = DeviceArray(GRID)
    assert np.isnan(consume(source.__dlpack__(stream=stream), other)).all()
    caught("races")


def noise(*shape, dtype=np.float32):
    return np.random.default_rng(shape).normal(size=shape).astype(dtype)


def matmul(cuda, stream, a, b, c, bias, *, compute=68, shift=0, workspace_bytes=512):
    """`a @ b.T + 2 * c + bias` for batches of rows, which cuBLASLt sees as columns."""
    lt = Library("libcublasLt.so.13")
    element = {np.float32: 0, np.float16: 2, ml_dtypes.bfloat16: 14}[a.dtype.type]

    def layout(array):
        batches, columns, rows = array.shape
        handle = lt.make("cublasLtMatrixLayoutCreate", element, rows, columns, rows)
        lt("cublasLtMatrixLayoutSetAttribute", handle, 5, integers(batches), 4)
        lt("cublasLtMatrixLayoutSetAttribute", handle, 6, words(rows * columns), 8)
        return handle

    handle, operation = lt.make("cublasLtCreate"), lt.make("cublasLtMatmulDescCreate", compute, 0)
    lt("cublasLtMatmulDescSetAttribute", operation, 3, integers(1), 4)
    lt("cublasLtMatmulDescSetAttribute", operation, 7, integers(4), 4)
    lt("cublasLtMatmulDescSetAttribute", operation, 8, words(cuda.upload(bias, stream)), 8)
    preference = lt.make("cublasLtMatmulPreferenceCreate")
    lt("cublasLtMatmulPreferenceSetAttribute", preference, 1, words(512), 8)
    layouts = [layout(array) for array in (b, a, c, c)]
    result = np.zeros(12, np.uint64)
    query = (handle, operation, *layouts, preference)
    lt("cublasLtMatmulAlgoGetHeuristic", *query, 1, result, integers(0))
    left, right, addend, d = (cuda.upload(array, stream) for array in (b, a, c, c * 0))
    lt(
        "cublasLtMatmul",
        *(handle, operation, np.float32([1]), left + shift, layouts[0], right, layouts[1]),
        *(np.float32([2]), addend, layouts[2], d, layouts[3], result),
        *(cuda.make("cuMemAlloc_v2", 512), workspace_bytes, stream),
    )
    return cuda.download(d, c.shape, c.dtype, stream)


def matrices(dtype=np.float32):
    return [noise(*shape, dtype=dtype) for shape in [(2, 3, 7), (2, 5, 7), (2, 3, 5), (5,)]]


@pytest.mark.parametrize(
    ("dtype", "compute", "least", "most"),
    [
        (np.float32, 68, 0, 1e-5),
        (np.float32, 77, 1e-4, 1e-2),
        (np.float16, 68, 1e-4, 1e-2),
        (ml_dtypes.bfloat16, 68, 1e-3, 1e-1),
    ],
)
def test_matmul(cuda, stream, dtype, compute, least, most):
    actual = matmul(cuda, stream, *matrices(dtype), compute=compute)
    a, b, c, bias = (array.astype(float) for array in matrices(dtype))
    expected = a @ b.transpose(0, 2, 1) + 2 * c + bias
    assert least <= abs(actual.astype(float) - expected).max() <= most


def test_bad_matmuls(cuda, stream, refused):
    a, b, c, bias = matrices()
    refused("not aligned to 256", matmul, cuda, stream, a, b, c, bias, shift=16)
    refused("256 bytes of the 512", matmul, cuda, stream, a, b, c, bias, workspace_bytes=256)
    refused("5 x 7 times 6 x 3", matmul, cuda, stream, a[..., :6], b, c, bias)
    refused("the bias, reads 20 bytes out of bounds", matmul, cuda, stream, a, b, c, bias[:4])


@pytest.mark.parametrize(
    ("setting", "function"),
    [("no_heuristics", "cublasLtMatmulAlgoGetHeuristic"), ("decline_launches", "cublasLtMatmul")],
)
def test_a_library_can_decline(standin, cuda, stream, setting, function):
    with standin.changed(**{setting: True}), pytest.raises(CudaError, match=f"{function} .* 15"):
        matmul(cuda, stream, *matrices())
