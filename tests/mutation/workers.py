"""Running cases in forked processes, so that a crash or a hang is traced to its seed."""

import importlib
import mmap
import multiprocessing
import random
import resource
import signal
import tempfile
import traceback
import warnings
from collections import deque
from multiprocessing import connection
from pathlib import Path
from typing import NamedTuple

from mutation.trial import outcome

CPU_SECONDS, WAITING_SECONDS = 5, 300
"""After either, a case counts as a hang, and its timer's signal ends the process."""

MORE_ADDRESS_SPACE = 2**30
SLOW_IMPORTS = ("ml_dtypes", "ferrule.frontend", "ferrule.passes", "ferrule.runtime.model")


class Result(NamedTuple):
    seed: int
    outcome: str
    fault: str = ""


def try_seed(files, seed, folder):
    """The outcome of one case. `files` makes it, and may write to `folder`."""
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        return outcome(files.case(random.Random(seed), folder))


def hunt(files, seeds, jobs):
    """Yield a result for each seed."""
    for module in SLOW_IMPORTS:
        importlib.import_module(module)
    with tempfile.TemporaryDirectory() as scratch:
        waiting = {}

        def start(share):
            if share:
                worker = _Worker(files, share, scratch)
                waiting[worker.results] = worker

        for job in range(jobs):
            start(deque(seeds[job::jobs]))
        while waiting:
            for results in connection.wait(waiting):
                worker = waiting[results]
                try:
                    answer = results.recv()
                    yield Result(worker.seeds.popleft(), *answer)
                except EOFError:
                    ending = waiting.pop(results).ending()
                    if worker.seeds:
                        yield Result(worker.seeds.popleft(), "fault", ending)
                    start(worker.seeds)


class _Worker:
    """A process that answers for its `seeds` in order. If it dies, the next one is to blame."""

    def __init__(self, files, seeds, scratch):
        self.seeds = seeds
        self.results, sender = multiprocessing.Pipe(duplex=False)
        arguments = files, seeds, Path(tempfile.mkdtemp(dir=scratch)), sender
        self._process = multiprocessing.get_context("fork").Process(
            target=_work, args=arguments, daemon=True
        )
        self._process.start()
        sender.close()

    def ending(self):
        self._process.join()
        self.results.close()
        status = self._process.exitcode
        if -status in (signal.SIGPROF, signal.SIGALRM):
            return "it hangs"
        return f"it ends the process: {signal.strsignal(-status) if status < 0 else status}"


def _work(files, seeds, folder, sender):
    limit_memory()
    for seed in seeds:
        signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
        signal.setitimer(signal.ITIMER_REAL, WAITING_SECONDS)
        try:
            sender.send([try_seed(files, seed, folder)])
        except Exception as error:
            place = traceback.extract_tb(error.__traceback__)[-1]
            where = f"{Path(place.filename).name}:{place.lineno}"
            sender.send(["fault", f"{where}: {type(error).__name__}: {str(error)[:200]!a}"])


def limit_memory():
    """Make an absurd allocation fail, where it might otherwise take the machine down."""
    used = int(Path("/proc/self/statm").read_text().split()[0]) * mmap.PAGESIZE
    resource.setrlimit(resource.RLIMIT_AS, (used + MORE_ADDRESS_SPACE,) * 2)
