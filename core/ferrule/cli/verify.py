"""`ferrule verify`."""

from __future__ import annotations

from pathlib import Path

import typer

from ferrule.cli import arrays
from ferrule.cli.arguments import InputArguments, ModelArguments
from ferrule.cli.display import print_json, print_table, say, working
from ferrule.cli.job import Job, ports_of
from ferrule.errors import printable
from ferrule.runtime.calling import call_inputs, call_outputs
from ferrule.tools.difference import Difference
from ferrule.tools.inputs import BATCH
from ferrule.tools.verification import Report, compare

_NUMBERS = ("largest error", "relative", "outside", "elements")


def verify(
    model: ModelArguments,
    inputs: InputArguments,
    *,
    expected: Path | None,
    rtol: float | None,
    atol: float | None,
    json: bool,
) -> None:
    """Compare a model with its source, and fail if they differ."""
    if expected and not (inputs.archives or inputs.files):
        raise typer.BadParameter("it needs the inputs that gave them", param_hint="--expected")
    job = Job(model, inputs)
    with working() as progress:
        graph = job.subject.graph
        if expected:
            series = job.given_for(ports_of(call_inputs(graph)), has_state=bool(graph.state))
            saved = arrays.read_steps(expected, ports_of(call_outputs(graph)), len(series))
        else:
            saved, series = None, job.series(batch=BATCH)
        report = compare(
            job.subject, job.options, series, rtol=rtol, atol=atol, saved=saved, progress=progress
        )
    if json:
        errors = {"outputs": _records(report.outputs), "state": _records(report.state)}
        print_json({"ok": report.ok, **vars(report), **errors})
    else:
        _print_report(report)
    if not report.ok:
        raise typer.Exit(1)


def _records(errors: dict[str, Difference]) -> dict[str, object]:
    return {name: {"ok": error.ok, **vars(error)} for name, error in errors.items()}


def _print_report(report: Report) -> None:
    rows = (_row(*item) for item in report.errors)
    print_table(["output", "status", *_NUMBERS], rows, numeric=_NUMBERS)
    say(f"\n{report.verdict}")
    for name, error in report.errors:
        if not error.ok:
            say(f"  {printable(name)}: {error.problem}")
    if report.finding:
        say(f"\n{report.finding}")


def _row(name: str, error: Difference) -> list[str]:
    errors = (f"{error.max_absolute:.2g}", f"{error.max_relative:.2g}")
    return [name, "ok" if error.ok else "differs", *errors, f"{error.wrong:,}", f"{error.size:,}"]
