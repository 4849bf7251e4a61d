"""Change model files at random, and report any that is not refused or run in an orderly way.

    PYTHONPATH=tests python -m mutation [--cases 115000] [--jobs 2] [ferrule] [onnx] [...]
    PYTHONPATH=tests python -m mutation --seed 1234 onnx

The second form tries one case in this process, with a traceback, and keeps its file.
"""

import argparse
import faulthandler
import importlib
import os
import random
import sys
import tempfile
from collections import Counter
from pathlib import Path

from mutation.trial import outcome
from mutation.workers import CPU_SECONDS, hunt, limit_memory

SHARES = {"ferrule": 14, "oneflow": 3, "onnx": 3, "tflite": 3}


def files_of(kind):
    return importlib.import_module(f"mutation.{kind}_files").Files()


def show_case(kind, seed):
    folder = Path(tempfile.mkdtemp(prefix="mutation-"))
    case = files_of(kind).case(random.Random(seed), folder)
    print(f"It is a changed {case.name}, in {folder}", flush=True)
    limit_memory()
    faulthandler.enable()
    faulthandler.dump_traceback_later(4 * CPU_SECONDS, exit=True)
    print(outcome(case))


def count_faults(kind, seeds, jobs):
    outcomes = Counter()
    for result in hunt(files_of(kind), seeds, jobs):
        outcomes[result.outcome] += 1
        if result.fault:
            print(f"--seed {result.seed} {kind}: {result.fault}", flush=True)
    counts = ", ".join(f"{count:,} {word}" for word, count in outcomes.most_common())
    print(f"{kind}: {outcomes.total():,} cases: {counts}", flush=True)
    return outcomes["fault"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*", default=list(SHARES), help=", ".join(SHARES))
    parser.add_argument("--cases", type=int, default=115_000, help="over all the kinds")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--seed", type=int)
    arguments = parser.parse_args()
    if arguments.seed is not None:
        return show_case(arguments.kinds[0], arguments.seed)
    faults, whole = 0, sum(SHARES[kind] for kind in arguments.kinds)
    for kind in arguments.kinds:
        seeds = range(arguments.first, arguments.first + arguments.cases * SHARES[kind] // whole)
        faults += count_faults(kind, seeds, arguments.jobs)
    return f"{faults} faults" if faults else None


if __name__ == "__main__":
    sys.exit(main())
