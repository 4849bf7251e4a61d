"""What the runtime learns from the system: memory, quotas and cores. And the float mode."""

import ctypes
import ctypes.util
import os
import platform
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest

from ferrule import _native
from runtime.scenarios import MEGABYTE, compiled
from samples.sample import noise

MEMINFO = "MemTotal: 9000000 kB\nMemAvailable:    8000 kB\nSwapFree: 192 kB\n"


def system(root, groups, files):
    """Writes the files of a process in these cgroups, and returns what stands in for "/"."""
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | {"proc/self/cgroup": groups, "proc/meminfo": MEMINFO}).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return str(root)


@pytest.mark.parametrize(
    ("groups", "files", "available"),
    [
        ("", {}, 8 * MEGABYTE),
        ("0::/a\n", {"a/memory.max": "max\n", "a/memory.high": "max\n"}, 8 * MEGABYTE),
        (
            "0::/a/b\n",
            {
                "a/b/memory.max": "9000\n",
                "a/memory.max": "5000\n",
                "a/memory.current": "4000\n",
                "a/memory.stat": "anon 3000\ninactive_file 700\nactive_file 30\n"
                "slab_unreclaimable 50\nslab_reclaimable 4\n",
            },
            1734,
        ),
        ("0::/\n", {"memory.max": "max\n", "memory.high": "900\n", "memory.current": "1\n"}, 899),
        ("0::/\n", {"memory.max": "500\n", "memory.high": "900\n", "memory.current": "1\n"}, 499),
        ("0::/\n", {"memory.high": "900\n", "memory.current": "950\n"}, 0),
        (  # A container sees its own group at the top, whatever path it is told.
            "5:cpu:/\n4:memory:/docker/1\n0::/\n",
            {
                "memory/memory.limit_in_bytes": "5000\n",
                "memory/memory.usage_in_bytes": "4500\n",
                "memory/memory.stat": "inactive_file 1\ntotal_inactive_file 20\n",
            },
            520,
        ),
        ("4:memory:/\n", {"memory/memory.limit_in_bytes": f"{2**63 - 4096}\n"}, 8 * MEGABYTE),
    ],
)
def test_available_memory_is_the_least_of_machine_and_cgroups(groups, files, available, tmp_path):
    assert _native.available_memory(system(tmp_path, groups, files)) == available


@pytest.mark.unsanitized
def test_memory_is_not_promised_twice():
    """Nothing is written to these blocks, so the system itself would grant any number."""
    store, blocks, size = _native.WeightStore(), [], _native.available_memory() // 3
    with pytest.raises(MemoryError):
        blocks.extend(store.allocate("uint8", [size]) for _ in range(8))
    assert blocks
    blocks.clear()
    assert store.allocate("uint8", [size]).shape == [size]


@pytest.mark.parametrize(
    ("groups", "files", "cores"),
    [
        ("0::/a/b", {"a/b/cpu.max": "max 100000", "a/cpu.max": "250000 100000"}, 3),
        ("0::/a/b", {"a/b/cpu.max": "200000 100000\n", "a/cpu.max": "900000 100000\n"}, 2),
        ("0::/", {"cpu.max": "50000 100000"}, 1),
        ("0::/", {"cpu.max": "max 100000"}, None),
        ("0::/", {"cpu.max": "50000 0"}, None),
        (
            "4:memory:/x\n3:cpu,cpuacct:/x",
            {"cpu/cpu.cfs_quota_us": "400000", "cpu/cpu.cfs_period_us": "100000"},
            4,
        ),
        ("3:cpuset:/", {"cpu/cpu.cfs_quota_us": "1", "cpu/cpu.cfs_period_us": "1"}, None),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, None),
        ("", {}, None),
    ],
)
def test_the_quota_is_the_tightest_of_the_cgroups(groups, files, cores, tmp_path):
    assert _native.cpu_quota(system(tmp_path, groups, files)) == cores


def test_the_default_threads_fit_the_cores_and_the_quota():
    cores = _native.schedulable_cores()
    assert _native.default_threads() == min(cores, _native.cpu_quota() or cores)


CORES = os.sched_getaffinity(0)
with_cores_to_lose = pytest.mark.skipif(len(CORES) < 2, reason="there is only one core")


def in_new_process(code, **environment):
    header = f"import ctypes, os, sys, threading\nCORES = {CORES}\n"
    finished = subprocess.run(
        [sys.executable, "-c", header + textwrap.dedent(code)],
        cwd=Path(__file__).parents[1],
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1"} | environment,
        capture_output=True,
        text=True,
        check=False,
    )
    assert (finished.returncode, finished.stderr) == (0, "")


@pytest.mark.unsanitized
@with_cores_to_lose
@pytest.mark.parametrize("caller", ["main", "other"])
def test_workers_do_not_inherit_a_pinned_callers_affinity(caller):
    in_new_process(f"""
        from runtime.scenarios import noise, served, workers
        model, thread = served(), threading.Thread(target=lambda: call())

        def call():
            os.sched_setaffinity(0, [min(CORES)])
            model(noise(2, 8, 40, 40))

        call() if {caller == "main"} else (thread.start(), thread.join())
        assert [os.sched_getaffinity(worker) for worker in workers()] == [CORES]
    """)


@pytest.mark.unsanitized
@with_cores_to_lose
def test_the_cores_are_those_of_the_process_and_not_of_the_caller():
    in_new_process("""
        from concurrent.futures import ThreadPoolExecutor
        from ferrule import _native

        with ThreadPoolExecutor(1) as pool:
            pool.submit(os.sched_setaffinity, 0, [min(CORES)]).result()
            assert pool.submit(_native.schedulable_cores).result() == len(CORES)
            os.sched_setaffinity(0, [min(CORES)])
            assert _native.schedulable_cores() == _native.default_threads() == 1
    """)


@pytest.mark.unsanitized
@with_cores_to_lose
@pytest.mark.skipif(not ctypes.util.find_library("gomp"), reason="GNU OpenMP is not installed")
@pytest.mark.parametrize("allowed", [CORES, {max(CORES)}], ids=["all", "taskset"])
def test_openmp_pinning_the_main_thread_costs_no_cores(allowed):
    in_new_process(
        f"""
        os.sched_setaffinity(0, {allowed})
        ctypes.CDLL("libgomp.so.1")
        assert len(os.sched_getaffinity(0)) == 1
        from ferrule import _native
        assert _native.schedulable_cores() == {len(allowed)}
        """,
        OMP_PROC_BIND="true",
        OMP_PLACES="threads",
    )


# Where glibc's fenv_t keeps the control register, and bits in that.
FLOAT_MODES = {
    "x86_64": (7, {"flush_to_zero": 0x8040, "round_up": 0x4000}),
    "aarch64": (0, {"flush_to_zero": 1 << 24, "round_up": 1 << 22}),
}


@pytest.mark.parametrize("mode", ["flush_to_zero", "round_up"])
@pytest.mark.parametrize("threads", [1, 2])
def test_the_callers_float_mode_neither_matters_nor_changes(mode, threads):
    x = noise(200_000) * np.float32(1e-19)
    model, expected = compiled(lambda a: a * a, x, threads=threads), x * x
    libm, (word, bits) = ctypes.CDLL("libm.so.6"), FLOAT_MODES[platform.machine()]
    usual, changed = (ctypes.c_uint32 * 8)(), (ctypes.c_uint32 * 8)()
    libm.fegetenv(usual)
    changed[:] = usual
    changed[word] |= bits[mode]
    libm.fesetenv(changed)
    try:
        result, afterwards = model(x), x * x
    finally:
        libm.fesetenv(usual)
    np.testing.assert_array_equal(result, expected)
    assert (afterwards != expected).any()
