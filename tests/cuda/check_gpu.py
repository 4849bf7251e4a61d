"""Check the CUDA target on a machine that has a GPU and perhaps no network, within ten minutes.

    python tests/cuda/check_gpu.py

It builds Ferrule, runs the op samples and the small networks, runs some again under
compute-sanitizer, and races ResNet-50 and BERT-base against PyTorch. A step that fails or overruns
does not stop the rest; the exit status says whether all passed.

The interpreter needs pip, PyTorch for CUDA 13, torchvision and transformers, and the machine a
C++20 compiler, CMake and compute-sanitizer. What else it needs comes from `wheelhouse/`, which this
fills beforehand on any machine with a network:

    python tests/cuda/check_gpu.py --download 3.12    # the GPU machine's Python
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
WHEELHOUSE = ROOT / "wheelhouse"
NEEDS = """
    scikit-build-core pybind11 hatchling pytest pytest-xdist pluggy rich typer cuda-pathfinder
""".split()  # noqa: SIM905
SECONDS = 570

PIP = [sys.executable, "-m", "pip"]
PYTEST = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider"]
TESTS = [f"tests/cuda/test_{name}.py" for name in ("kernels", "networks", "runs", "cache")]


def download(python):
    options = [
        *PIP,
        "download",
        "--only-binary=:all:",
        "--python-version",
        python,
        "-d",
        WHEELHOUSE,
    ]
    subprocess.run([*options, *NEEDS], check=True)
    subprocess.run([*options, "--no-deps", "ml_dtypes"], check=True)  # NumPy is PyTorch's


def sanitized(tool, *selection):
    options = ["--tool", tool, "--error-exitcode=1", "--report-api-errors=no"]
    ours = ["--kernel-name", "regex=^k[0-9a-f]{24}$"]
    return ["compute-sanitizer", *options, *ours, *PYTEST, *selection]


def steps(site):
    """Each with the most seconds that it may take."""
    install = [*PIP, "install", "-q", "--no-index", "--find-links", WHEELHOUSE, "--target", site]
    build = [*install, "--no-deps", "--no-build-isolation", ".", "./plugins/pytorch"]
    return [
        ("tools", 40, [*install, *NEEDS]),
        ("element types", 20, [*install, "--no-deps", "ml_dtypes"]),
        ("build", 180, build),
        ("doctor", 30, [sys.executable, "-m", "ferrule", "doctor"]),
        ("samples and networks", 120, [*PYTEST, "-n", "auto", *TESTS]),
        ("memcheck", 90, sanitized("memcheck", TESTS[0], "-k", "fixed")),
        (
            "racecheck",
            60,
            sanitized("racecheck", *TESTS[:2], "-k", "tiles and fixed or bert-2-None"),
        ),
        ("race", SECONDS, [sys.executable, "benchmarks/on_gpu.py"]),
    ]


def run(command, seconds, environment):
    try:
        status = subprocess.run(command, cwd=ROOT, env=environment, timeout=seconds, check=False)
    except subprocess.TimeoutExpired:
        return "out of time"
    except FileNotFoundError:
        return f"{command[0]} is not installed"
    return "passed" if status.returncode == 0 else "failed"


def check():
    deadline, verdicts = time.monotonic() + SECONDS, {}
    with tempfile.TemporaryDirectory() as site:
        environment = os.environ | {"PYTHONPATH": site, "FERRULE_TEST_GPU": "1"}
        for name, seconds, command in steps(site):
            start = time.monotonic()
            print(f"\n== {name}", flush=True)
            verdict = run(command, max(min(seconds, deadline - start), 0), environment)
            verdicts[name] = verdict, time.monotonic() - start
    print()
    for name, (verdict, seconds) in verdicts.items():
        print(f"{name:22}{seconds:5.0f} s  {verdict}")
    return all(verdict == "passed" for verdict, _ in verdicts.values())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--download", metavar="PYTHON", help="fill wheelhouse/ for this version")
    if python := parser.parse_args().download:
        download(python)
    elif not check():
        sys.exit(1)
