"""A few cases of each kind of file, and that the hunt sees each kind of fault."""

import importlib.util
import subprocess
import sys
from pathlib import Path

import pytest

TESTS = Path(__file__).parents[1]

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")


def python(*arguments):
    return subprocess.run(
        [sys.executable, *arguments], cwd=TESTS, capture_output=True, text=True, check=False
    )


@pytest.mark.parametrize(
    ("kind", "cases"), [("ferrule", 1500), ("oneflow", 600), ("onnx", 600), ("tflite", 300)]
)
def test_changed_files_are_refused_or_run(kind, cases):
    if kind != "ferrule" and importlib.util.find_spec(f"ferrule_{kind}") is None:
        pytest.skip(f"ferrule-{kind} is not installed")
    finished = python("-m", "mutation", "--cases", str(cases), "--jobs", "1", kind)
    assert finished.returncode == 0, finished.stdout + finished.stderr
    assert " refused" in finished.stdout
    assert " ran" in finished.stdout


FAULTY = """
import os, random, signal
import ferrule
from mutation import trial, workers

def spin():
    while True:
        pass

def refuse():
    raise ferrule.ModelError("no")

class Files:
    def case(self, chance, folder):
        return trial.Case("", builds[seeds[chance.random()]], {})

builds = [refuse, lambda: os.kill(os.getpid(), signal.SIGKILL), spin, lambda: {}[0], refuse]
seeds = {random.Random(seed).random(): seed for seed in range(5)}
workers.CPU_SECONDS = 0.2
for result in workers.hunt(Files(), range(5), 1):
    print(result.fault or result.outcome)
"""


def test_a_crash_a_hang_and_a_foreign_exception_are_traced_to_their_seeds():
    first, crash, hang, foreign, last = python("-c", FAULTY).stdout.splitlines()
    assert (first, hang, last) == ("refused", "it hangs", "refused")
    assert crash.startswith("it ends the process")
    assert "KeyError" in foreign
