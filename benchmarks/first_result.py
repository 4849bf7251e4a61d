"""From process start to the first result: Ferrule from its file, ONNX Runtime from the ONNX file.

    python benchmarks/first_result.py FOLDER/resnet50 [FEEDS]

The folder is one that `export.py` wrote. Each trial is a new process with default options, and the
engines take turns. A trial beforehand brings the files into the page cache and compiles the
bytecode, as installing a package does.
"""

from __future__ import annotations

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import ferrule

TRIALS = 15

_START = "import sys, numpy; feeds = dict(numpy.load(sys.argv[2]))"
_FINISH = "print('done', flush=True)"
_PROGRAMS = {
    "Ferrule": "import ferrule; ferrule.load(sys.argv[1]).run(feeds)",
    "ONNX Runtime": "import onnxruntime as o; o.InferenceSession(sys.argv[1]).run(None, feeds)",
    "NumPy alone": "pass",
}


def seconds_to_result(program: str, model: Path, feeds: Path, bytecode: Path) -> float:
    """The time until a new process says that it has its result. Its exit does not count."""
    command = [sys.executable, "-c", f"{_START}; {program}; {_FINISH}", str(model), str(feeds)]
    caching = {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(bytecode)}
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=os.environ | caching) as process:
        assert process.stdout is not None
        if process.stdout.readline().strip() != b"done":
            sys.exit(f"This failed: {program}")
        return time.perf_counter() - start


def main() -> None:
    """Print each engine's median and range."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("feeds", nargs="?", default="batch1.npz")
    parser.add_argument("--trials", type=int, default=TRIALS)
    arguments = parser.parse_args()
    source, feeds = arguments.folder / "model.onnx", arguments.folder / arguments.feeds
    seconds: dict[str, list[float]] = {name: [] for name in _PROGRAMS}
    with tempfile.TemporaryDirectory() as scratch:
        saved = Path(scratch, "model.ferrule")
        ferrule.compile(source).save(saved)
        for _ in range(1 + arguments.trials):
            for name, program in _PROGRAMS.items():
                model = saved if name == "Ferrule" else source
                seconds[name].append(seconds_to_result(program, model, feeds, Path(scratch)))
    print("| Engine | Median, s | Range, s |\n| --- | --- | --- |")
    for name, (_, *times) in seconds.items():
        print(f"| {name} | {statistics.median(times):.3f} | {min(times):.3f} to {max(times):.3f} |")


if __name__ == "__main__":
    main()
