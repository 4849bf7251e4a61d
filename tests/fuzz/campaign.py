"""Running a fuzzer's seeds in child processes, so that a crash or a hang names its seed too."""

import argparse
import faulthandler
import gc
import itertools
import multiprocessing
import os
import signal
import sys
import traceback
from collections import Counter
from collections.abc import Callable
from multiprocessing.connection import wait
from typing import NamedTuple

PATIENCE = 120
"""The seconds after which one case counts as hanging."""

_BATCH, _MAX_FAILURES = 100, 20


class MismatchError(Exception):
    """A case gave a wrong result."""


class Fuzzer(NamedTuple):
    """`draw` makes a case from a seed, `check` raises or returns counts, `smaller` yields cases.

    A full campaign fails unless each of the `goals` is among the counts.
    """

    draw: Callable
    check: Callable
    smaller: Callable
    goals: frozenset = frozenset()


class _Child:
    """A process that reports on each of some items in turn: counts, or what went wrong as text."""

    def __init__(self, function, items, patience):
        context = multiprocessing.get_context("fork")
        self.items, (self.pipe, sender) = list(items), context.Pipe(duplex=False)
        self._process = context.Process(target=_work, args=(function, items, patience, sender))
        self._process.start()
        sender.close()

    def receive(self):
        """The next item and its outcome. After a crash, the items that are left are not run."""
        try:
            outcome = self.pipe.recv()
        except EOFError:
            self._process.join()
            status = self._process.exitcode
            outcome = (
                "it hangs" if status == -signal.SIGALRM else f"it crashes with status {status}"
            )
            self.close()
        return self.items.pop(0), outcome

    def close(self):
        self._process.kill()
        self._process.join()
        self.pipe.close()


def _work(function, items, patience, sender):
    faulthandler.disable()
    gc.freeze()  # or each collection would copy the parent's pages
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    for item in items:
        signal.setitimer(signal.ITIMER_REAL, patience)
        try:
            sender.send(function(item))
        except MismatchError as error:
            sender.send(str(error))
        except Exception:
            sender.send(traceback.format_exc())


def outcomes(function, items, jobs=1, patience=PATIENCE):
    """Each item with what `function` returned for it, or with the text of its failure."""
    waiting, children = iter(items), {}
    try:
        while True:
            while len(children) < jobs and (batch := list(itertools.islice(waiting, _BATCH))):
                child = _Child(function, batch, patience)
                children[child.pipe] = child
            if not children:
                return
            for pipe in wait(list(children)):
                child = children[pipe]
                yield child.receive()
                if pipe.closed or not child.items:
                    children.pop(pipe).close()
                    waiting = itertools.chain(child.items, waiting) if child.items else waiting
    finally:
        for child in children.values():
            child.close()


def shrunk(fuzzer, case, failure, patience=PATIENCE):
    """The smallest case that can be found to fail, and how it does."""
    while True:
        tried = outcomes(fuzzer.check, fuzzer.smaller(case), patience=patience)
        found = next((pair for pair in tried if _is_alike(pair[1], failure)), None)
        tried.close()
        if found is None:
            return case, failure
        case, failure = found


def _is_alike(outcome, failure):
    """A wrong number must not shrink into an error, nor an error into a wrong number."""
    return isinstance(outcome, str) and all(
        (sign in outcome) == (sign in failure) for sign in ("are wrong", "Traceback", "it crashes")
    )


def _can_draw(fuzzer, seed):
    ((_, outcome),) = outcomes(lambda seed: bool(fuzzer.draw(seed)), [seed])
    return outcome is True


def run(fuzzer, seeds, jobs=1, *, shrink=True, report=print):
    """Check the seeds until many have failed, and `report` those. Returns counts of the work."""
    tally = Counter()
    for seed, outcome in outcomes(lambda seed: fuzzer.check(fuzzer.draw(seed)), seeds, jobs):
        tally["cases"] += 1
        if not isinstance(outcome, str):
            tally.update(outcome)
            continue
        tally["failures"] += 1
        report(f"seed {seed}: {outcome}")
        if shrink and _can_draw(fuzzer, seed):
            case, failure = shrunk(fuzzer, fuzzer.draw(seed), outcome)
            report(f"seed {seed}, shrunk: {failure}\n{case}\n")
        if tally["failures"] == _MAX_FAILURES:
            break
    return tally


def main(fuzzer, description, count):
    """The command line of a fuzzer that by default runs `count` cases."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=count, help="how many seeds to run")
    parser.add_argument("--seed", type=int, nargs="+", help="run only these")
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--shrink", action=argparse.BooleanOptionalAction, default=True)
    options = parser.parse_args()
    seeds = options.seed or range(options.first, options.first + options.count)
    sys.stdout.reconfigure(line_buffering=True)
    tally = run(fuzzer, seeds, options.jobs, shrink=options.shrink)
    names = sorted({"failures", *tally} - fuzzer.goals)
    print(", ".join(f"{name}: {tally[name]:.0f}" for name in names))
    missed = sorted(fuzzer.goals - tally.keys()) if len(seeds) >= count // 10 else []
    if missed:
        print(f"never reached: {', '.join(missed)}")
    sys.exit(bool(tally["failures"] or (missed and len(seeds) >= count)))
