"""`ferrule bundle`."""

from __future__ import annotations

import time
from pathlib import Path

from ferrule.cli.arguments import ModelArguments
from ferrule.cli.compile import report_saved
from ferrule.cli.display import working
from ferrule.cli.job import Job
from ferrule.cli.signals import unwinding_on_signals
from ferrule.errors import UnsupportedError
from ferrule.tools.bundling import PROGRAM, check_folder, write_bundle


def bundle(model: ModelArguments, *, output: Path, json: bool) -> None:
    """Compile a model and write its bundle."""
    job = Job(model)
    if model.target != "cpu":
        raise UnsupportedError("a bundle runs on the CPU, so --target must be cpu")
    check_folder(output)
    start = time.perf_counter()
    with working() as progress:
        compiled = job.compiled(progress)
        progress("Writing")
        with unwinding_on_signals():
            write_bundle(compiled, output)
    report_saved(compiled, output / PROGRAM, time.perf_counter() - start, json=json)
