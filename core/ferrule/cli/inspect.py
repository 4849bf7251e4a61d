"""`ferrule inspect`."""

from __future__ import annotations

import itertools
from pathlib import Path

from ferrule.cli.arguments import ModelArguments, parse_sizes
from ferrule.cli.destinations import FileKind
from ferrule.cli.display import note, print_json, print_table, say, working
from ferrule.cli.job import Job
from ferrule.cli.signals import unwinding_on_signals
from ferrule.errors import printable
from ferrule.format import is_standard_output, replacing
from ferrule.tools import page
from ferrule.tools.inspection import Inspection, Stage, Summary
from ferrule.tools.quantities import counted

_PAGE = FileKind("--html", (".html", ".htm"), (b"<!doctype html>",))
_STAGE_HEADINGS = {"source": "source nodes", "optimized": "optimised nodes", "kernels": "kernels"}


def inspect(
    model: ModelArguments,
    sizes: list[str] | None,
    *,
    stage: Stage | None,
    html: Path | None,
    json: bool,
) -> None:
    """Describe a model. What can be said of one with unsupported operators is said first."""
    job, named = Job(model), parse_sizes(sizes)
    job.check_destination(html, _PAGE)
    is_quiet = is_standard_output(html)
    with working() as progress:
        inspection = Inspection(job.subject, job.options)
        progress("Analysing")
        result = inspection.listing(stage) if stage else inspection.summary(inspection.sizes(named))
        if html:
            progress("Drawing")
            text = page.render(inspection, inspection.sizes(named))
            with unwinding_on_signals(), replacing(html) as file:
                file.write(text.encode())
    if not is_quiet:
        _show(result, json=json)
        if html:
            note(f"Saved {printable(str(html))}.")
    if stage is None and inspection.refusal:
        raise inspection.refusal


def _show(result: Summary | str, *, json: bool) -> None:
    if json:
        print_json({"listing": result} if isinstance(result, str) else result)
    elif isinstance(result, str):
        say(result)
    else:
        _print_summary(result)


def _print_summary(summary: Summary) -> None:
    print_table(["", ""], [("model", summary.name), *summary.in_words()])
    say()
    sides = {"input": summary.inputs, "output": summary.outputs}
    print_table(
        ["", "name", "type"],
        ([side, *port] for side, ports in sides.items() for port in ports.items()),
    )
    if summary.state:
        say()
        print_table(
            ["state", "type", "fed by", "in each step"],
            ([name, x.type, x.output, x.update or "?"] for name, x in summary.state.items()),
        )
    say()
    _print_operators(summary)
    if summary.costs and summary.costs.host_kernels:
        say()
        _print_nodes("host kernel", summary.costs.host_kernels)
    if summary.unsupported:
        say()
        _print_nodes("unsupported", summary.unsupported)
    if summary.metadata:
        say()
        print_table(["metadata", "value"], summary.metadata.items())


def _print_operators(summary: Summary) -> None:
    """The stages stand side by side, each under its total."""
    totals = [f"{sum(counts.values()):,}" for counts in summary.operators.values()]
    headings = (_STAGE_HEADINGS[stage] for stage in summary.operators)
    columns = ([(f"{n:,}", op) for op, n in ops.items()] for ops in summary.operators.values())
    rows = itertools.zip_longest(*columns, fillvalue=("", ""))
    print_table(
        [cell for total, text in zip(totals, headings, strict=True) for cell in (total, text)],
        ([cell for pair in row for cell in pair] for row in rows),
        numeric=totals,
    )


def _print_nodes(heading: str, nodes: dict[str, list[str]]) -> None:
    rows = ([op, counted(len(names), "node"), names[0]] for op, names in nodes.items())
    print_table([heading, "used by", "first"], rows)
