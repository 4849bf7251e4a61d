"""Check the CUDA target on a machine that has a GPU and perhaps no network, within ten minutes.

    python tests/cuda/check_gpu.py --prepare               # beforehand, on a machine with a network
    python tests/cuda/check_gpu.py [STEP ...] [--logs FOLDER]

`--prepare` builds Ferrule's wheels into `wheelhouse/`, so run it with the GPU machine's version of
Python, and copy that folder with the checkout. On the GPU machine the interpreter needs pip, pytest
with xdist, Ferrule's dependencies, PyTorch for CUDA 13, torchvision and transformers, and the path
needs compute-sanitizer. The wheels are installed into `build/gpu/`, and nowhere else.

The checks run side by side, and then the race runs alone. A step that fails or overruns does not
stop the rest; the exit status says whether all passed.
"""

import argparse
import contextlib
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
WHEELHOUSE, SITE = ROOT / "wheelhouse", ROOT / "build" / "gpu"
PROJECTS = [".", "./plugins/onnx", "./plugins/pytorch"]
LINES_SHOWN = 25

PIP = [sys.executable, "-m", "pip", "--disable-pip-version-check", "-q"]
# Other plugins that the machine happens to have may warn, which is an error here.
PYTEST = [
    sys.executable,
    "-m",
    "pytest",
    "-q",
    "--disable-plugin-autoload",
    "-p",
    "no:cacheprovider",
]
NEEDS_NO_GPU = ["test_declarations", "test_nvrtc", "test_standin"]


def sanitized(tool, selection):
    options = ["--tool", tool, "--error-exitcode=1", "--report-api-errors=no"]
    ours = ["--kernel-name", "regex=^k[0-9a-f]{24}$"]
    tests = ["tests/cuda/test_kernels.py", "tests/cuda/test_networks.py", "-k", selection]
    return ["compute-sanitizer", *options, *ours, *PYTEST, "-p", "xdist", "-n", "3", *tests]


CHECKS = {
    "doctor": [sys.executable, "-m", "ferrule", "doctor"],
    "tests": [
        *PYTEST,
        *["-p", "xdist", "-n", "auto", "--dist=worksteal", "tests/cuda"],
        *(f"--ignore=tests/cuda/{name}.py" for name in NEEDS_NO_GPU),
    ],
    "memcheck": sanitized("memcheck", "fixed or network"),
    "racecheck": sanitized("racecheck", "limits and fixed"),  # it fails within cuBLASLt
}
RACES = {"race": [sys.executable, "benchmarks/on_gpu.py"]}


def prepare():
    for old in WHEELHOUSE.glob("*.whl"):
        old.unlink()
    wheel = [*PIP, "wheel", "--no-deps", "--wheel-dir", WHEELHOUSE]
    subprocess.run([*wheel, *PROJECTS, "cuda-pathfinder>=1.10"], cwd=ROOT, check=True)


def install():
    if not (wheels := sorted(WHEELHOUSE.glob("*.whl"))):
        sys.exit(f"{WHEELHOUSE} has no wheels; fill it with --prepare")
    options = ["--no-index", "--no-deps", "--upgrade", "--root-user-action=ignore"]
    subprocess.run([*PIP, "install", *options, "--target", SITE, *wheels], check=True)


def run(command, log, seconds):
    """The verdict. Whatever the command has started ends with it."""
    environment = os.environ | {
        "PYTHONPATH": str(SITE),
        "PYTHONUNBUFFERED": "1",
        "FERRULE_TEST_GPU": "1",
    }
    with log.open("wb") as file:
        try:
            process = subprocess.Popen(
                command, cwd=ROOT, env=environment, stdout=file, stderr=file, start_new_session=True
            )
        except FileNotFoundError:
            return f"{command[0]} is not installed"
    try:
        return "failed" if process.wait(seconds) else "passed"
    except subprocess.TimeoutExpired:
        return "out of time"
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def check(chosen, logs, seconds):
    """The checks get half of the time if a race follows."""
    start, verdicts = time.monotonic(), {}
    logs.mkdir(parents=True, exist_ok=True)
    install()

    def step(name, command, deadline):
        began, log = time.monotonic(), logs / f"{name}.log"
        verdict = run(command, log, max(deadline - began, 0))
        verdicts[name] = verdict, time.monotonic() - began
        tail = log.read_text(errors="replace").splitlines()[-LINES_SHOWN:]
        print("\n".join([f"\n== {name}", *tail]), flush=True)

    for steps, share in [(CHECKS, 0.5 if chosen & RACES.keys() else 1), (RACES, 1)]:
        deadline = start + share * seconds
        with ThreadPoolExecutor() as pool:
            running = [pool.submit(step, n, steps[n], deadline) for n in steps if n in chosen]
        for future in running:
            future.result()
    print()
    for name, (verdict, taken) in verdicts.items():
        print(f"{name:12}{taken:5.0f} s  {verdict}")
    return all(verdict == "passed" for verdict, _ in verdicts.values())


def main():
    names = [*CHECKS, *RACES]
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("steps", nargs="*", metavar="STEP", help=f"of {', '.join(names)}; or all")
    parser.add_argument("--prepare", action="store_true", help="fill wheelhouse/")
    parser.add_argument("--logs", type=Path, default=ROOT / "build" / "gpu-logs", metavar="FOLDER")
    parser.add_argument("--seconds", type=float, default=570, help="the limit for all the steps")
    arguments = parser.parse_args()
    if unknown := set(arguments.steps) - set(names):
        parser.error(f"there is no step {min(unknown)!r}")
    if arguments.prepare:
        prepare()
    elif not check(set(arguments.steps or names), arguments.logs, arguments.seconds):
        sys.exit(1)


if __name__ == "__main__":
    main()
