"""A bundle that a C program calls, beside the same model under Python.

    python benchmarks/from_c.py MODEL INPUTS.npz... [--state INPUT=OUTPUT]

The outputs of the first three calls must have the same bits. The two then take turns in short
rounds, so that both meet the same noise, and the ratio is the median of the rounds' ratios.
"""

from __future__ import annotations

import argparse
import math
import os
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np

import ferrule
from ferrule.tools.bundling import PROGRAM, write_bundle

COMPARED_CALLS, ROUNDS, ROUND_SECONDS = 3, 30, 0.05


def compare(model: ferrule.Model, folder: Path, archive: Path) -> str:
    """A line about one set of inputs."""
    with np.load(archive) as arrays:
        feeds = {port.name: np.array(arrays[port.name], port.dtype) for port in model.inputs}
    parts = (np.array([x.ndim, *x.shape], np.int64).tobytes() + x.tobytes() for x in feeds.values())
    (folder / "inputs").write_bytes(b"".join(parts))
    run = model.session().run if model.state else model.run
    expected = b"".join(y.tobytes() for _ in range(COMPARED_CALLS) for y in run(feeds).values())

    def in_python(count: int) -> float:
        start = time.perf_counter()
        for _ in range(count):
            run(feeds)
        return time.perf_counter() - start

    command, pipe = (
        [folder / name for name in ("from_c", PROGRAM, "inputs", "outputs")],
        subprocess.PIPE,
    )
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as process:

        def in_c(count: int) -> float:
            assert process.stdout is not None
            print(count, file=process.stdin, flush=True)
            return float(process.stdout.readline())

        in_c(1)
        count = math.ceil(ROUND_SECONDS / in_python(1))
        rounds = np.array([(in_c(count), in_python(count)) for _ in range(ROUNDS)])
    if (folder / "outputs").read_bytes() != expected:
        raise SystemExit(f"{archive}: C and Python give different bits")
    ours, theirs = np.median(rounds, axis=0) / count * 1e3
    ratio = np.median(rounds[:, 0] / rounds[:, 1])
    return f"{archive}: same bits; C {ours:.4g} ms, Python {theirs:.4g} ms, ratio {ratio:.2f}"


def main() -> None:
    """Bundle the model, build the C program, and print a line for each file of inputs."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("inputs", type=Path, nargs="+")
    parser.add_argument("--state", action="append", default=[])
    options = parser.parse_args()
    pairs = dict(pair.split("=") for pair in options.state)
    model = ferrule.compile(options.model, state=pairs or None)
    with tempfile.TemporaryDirectory() as scratch:
        write_bundle(model, folder := Path(scratch))
        source, compiler = Path(__file__).with_suffix(".c"), os.environ.get("CC", "cc")
        linking = [f"-I{folder}", f"-L{folder}", "-lferrule", f"-Wl,-rpath,{folder}"]
        subprocess.run([compiler, "-O2", source, *linking, "-o", folder / "from_c"], check=True)
        for archive in options.inputs:
            print(compare(model, folder, archive))


if __name__ == "__main__":
    main()
