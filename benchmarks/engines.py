"""Ferrule and its peers, each in a process of its own to keep their threads and memory apart."""

from __future__ import annotations

import multiprocessing
import resource
import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Feeds = dict[str, NDArray[Any]]
Run = Callable[[Feeds], Any]

# ruff: noqa: PLC0415 (each process imports its own engine alone)


def _ferrule(model: Path, threads: int, precision: str | None) -> Run:
    import ferrule

    compiled = ferrule.compile(model, threads=threads, precision=precision)
    return lambda feeds: compiled.run(feeds).values()


def _onnx_runtime(model: Path, threads: int, _: str | None) -> Run:
    import onnxruntime

    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = threads
    settings.log_severity_level = 3
    session = onnxruntime.InferenceSession(model, settings, ["CPUExecutionProvider"])
    return lambda feeds: session.run(None, feeds)


def _openvino(model: Path, threads: int, precision: str | None) -> Run:
    import openvino

    settings = {"PERFORMANCE_HINT": "LATENCY"}
    if precision is None:  # its own default is bfloat16, on a CPU that has that
        settings["INFERENCE_PRECISION_HINT"] = "f32"
    compiled = openvino.compile_model(model, "CPU", settings | {"INFERENCE_NUM_THREADS": threads})
    return lambda feeds: compiled(feeds, share_inputs=True).values()


LOADERS = {"Ferrule": _ferrule, "ONNX Runtime": _onnx_runtime, "OpenVINO": _openvino}

_loaded: list[tuple[Run, Feeds]] = []  # in an engine's process


def _start(
    name: str, model: Path, feeds: Feeds, threads: int, precision: str | None
) -> tuple[float, list[NDArray[Any]]]:
    start = time.perf_counter()
    run = LOADERS[name](model, threads, precision)
    outputs = list(run(feeds))
    seconds = time.perf_counter() - start
    _loaded.append((run, feeds))
    return seconds, outputs


def _latency(budget: float) -> float:
    ((run, feeds),) = _loaded
    return median_seconds(lambda: run(feeds), budget)


def median_seconds(action: Callable[[], object], budget: float) -> float:
    """The median time that `action` takes, over about `budget` seconds of calls."""
    stamps = [time.perf_counter()]
    while len(stamps) < 4 or stamps[-1] - stamps[0] < budget:
        action()
        stamps.append(time.perf_counter())
    return statistics.median(np.diff(stamps[1:]).tolist())  # the first run warms the caches


def _peak_megabytes() -> float:
    if sys.platform == "linux":  # there, getrusage counts the parent's peak too
        return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) / 1e3
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6  # type: ignore[unreachable,unused-ignore]


class Engine:
    """One engine with one model loaded.

    Attributes:
        first_seconds: From before its import to its first result.
        outputs: That result.
    """

    def __init__(
        self, name: str, model: Path, feeds: Feeds, threads: int, precision: str | None = None
    ) -> None:
        self._process = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        self.first_seconds, self.outputs = self._process.submit(
            _start, name, model, feeds, threads, precision
        ).result()

    def latency(self, budget: float) -> float:
        """The median time of a run, over about `budget` seconds of them."""
        return self._process.submit(_latency, budget).result()

    def close(self) -> float:
        """End the process, and return the most megabytes that it ever held."""
        with self._process:
            return self._process.submit(_peak_megabytes).result()
