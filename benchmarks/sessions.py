"""What a step of a session costs in time, and what a session costs in memory.

    pip install --no-deps --target FOLDER silero-vad
    python benchmarks/sessions.py FOLDER/silero_vad/data/silero_vad.onnx

A step is one chunk of Silero's voice detector, on one thread. ONNX Runtime has the state fed by
hand. The engines take turns in short rounds, so that both meet the same noise, and the ratio is the
median of the rounds' ratios. Memory is the growth of the resident set, which needs Linux.
"""

from __future__ import annotations

import gc
import resource
import sys
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

import ferrule

ROUNDS, STEPS = 200, 100
GROUPS, SESSIONS = 10, 1000
STATE = {"state": "stateN"}
SHAPES = {"input": (1, 576), "state": (2, 1, 128)}

Feeds = dict[str, Any]
Step = Callable[[Feeds], Any]


def through_onnx_runtime(path: Path) -> Step:
    """A stream whose caller carries the state."""
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, settings, ["CPUExecutionProvider"])
    state = np.zeros(SHAPES["state"], np.float32)

    def step(feeds: Feeds) -> Any:
        nonlocal state
        output, state = session.run(None, {**feeds, "state": state})
        return output

    return step


def through_a_session(model: ferrule.Model) -> Step:
    """A stream that carries its own."""
    session = model.session()
    return lambda feeds: session.run(feeds)["output"]


def seconds(step: Step, series: Iterable[Feeds]) -> float:
    """For all the steps."""
    start = time.perf_counter()
    for feeds in series:
        step(feeds)
    return time.perf_counter() - start


def resident_bytes() -> int:
    """Of this process."""
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()


def print_memory(path: Path, feeds: Feeds) -> None:
    """The first sessions fit in memory that compiling has freed, so later ones are measured."""
    model = ferrule.compile(path, state=STATE, threads=1)
    sessions: list[ferrule.Session] = []
    resident = []
    for _ in range(2 * GROUPS + 1):
        sessions += [model.session() for _ in range(SESSIONS)]
        for session in sessions[-SESSIONS:]:
            session.run(feeds)
        resident.append(resident_bytes())
    used = (resident[-1] - resident[GROUPS]) / GROUPS
    state = SESSIONS * sum(array.nbytes for array in sessions[0].state.values())
    print(f"{SESSIONS:,} sessions: {used / 1e6:.2f} MB, of which {state / 1e6:.2f} MB is state")


def main() -> None:
    """Print the memory, and then the time with free and with fixed sizes."""
    path = Path(sys.argv[1])
    chunks = np.random.default_rng(0).normal(0, 0.1, (STEPS, *SHAPES["input"])).astype(np.float32)
    series = [{"input": chunk, "sr": np.array(16000)} for chunk in chunks]
    print_memory(path, series[0])
    for caption, shapes in (("Free", None), ("Fixed", SHAPES)):
        model = ferrule.compile(path, state=STATE, shapes=shapes, threads=1)
        steps = through_a_session(model), through_onnx_runtime(path)
        actual, expected = ([step(feeds) for feeds in series] for step in steps)
        np.testing.assert_allclose(actual, expected, atol=1e-5)
        rounds = np.array([[seconds(step, series) for step in steps] for _ in range(ROUNDS)])
        ours, theirs = np.median(rounds, axis=0) / STEPS * 1e6
        ratio = np.median(rounds[:, 0] / rounds[:, 1])
        print(f"{caption} sizes: {ours:.1f} us, ONNX Runtime {theirs:.1f} us, ratio {ratio:.2f}")


if __name__ == "__main__":
    main()
