"""A model in a server: threads, processes, memory, interrupts and exit."""

import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import ferrule
from ferrule import ops
from runtime.scenarios import SCENARIOS, compiled, served, with_host_kernel
from samples.sample import noise


@pytest.fixture(autouse=True)
def many_cores(monkeypatch):
    monkeypatch.setattr("ferrule._native.schedulable_cores", lambda: 64)


def test_eight_threads_get_the_serial_results():
    # There are more shapes than a segment keeps plans.
    inputs = [noise(1 + size % 3, 8, size, 41 - size) for size in range(1, 41)]
    expected = list(map(compiled(with_host_kernel, inputs[0], threads=1), inputs))
    with ThreadPoolExecutor(8) as pool:
        np.testing.assert_equal(list(pool.map(served(), inputs * 3)), expected * 3)


def test_errors_in_some_threads_leave_the_others_right():
    def attempt(divisor):
        try:
            return set(model(dividends, np.full_like(dividends, divisor)).tolist())
        except ferrule.InputError:
            return None

    dividends = np.full(50_000, 12)
    model = compiled(lambda a, b: a / b, dividends, dividends, threads=3)
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(attempt, [0, 1, 2, 3] * 20)) == [None, {12}, {6}, {4}] * 20


def test_threads_compile_at_once():
    x = noise(1, 8, 9, 9)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: served()(x), range(4)))
    np.testing.assert_equal(results, [served()(x)] * 4)


@pytest.mark.unsanitized
@pytest.mark.parametrize("scenario", SCENARIOS)
def test_process(scenario):
    finished = subprocess.run(
        [sys.executable, "-W", "ignore::DeprecationWarning", "-m", "runtime.scenarios", scenario],
        cwd=Path(__file__).parents[1],
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},  # so that all other threads are Ferrule's
        capture_output=True,
        text=True,
        timeout=300,
        check=False,
    )
    assert (finished.returncode, finished.stderr) == (0, "")


def endless(go):
    return ops.while_loop(go, [go], lambda go: [go, go])


def nested(go):
    return ops.for_loop(2, [go], lambda _, go: ops.if_else(go, lambda: endless(go), lambda: [go]))


@pytest.mark.parametrize("build", [endless, nested])
def test_the_gil_is_released_and_an_endless_loop_can_be_interrupted(build):
    model = compiled(build, np.True_)
    timer = threading.Timer(0.05, os.kill, [os.getpid(), signal.SIGINT])  # it needs the GIL to fire
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):  # noqa: PT012
            timer.start()
            model(True)
    finally:
        signal.signal(signal.SIGINT, previous)
    assert not model(False)
