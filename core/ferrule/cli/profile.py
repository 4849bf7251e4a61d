"""`ferrule profile`."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ferrule.cli.arguments import InputArguments, ModelArguments
from ferrule.cli.destinations import FileKind
from ferrule.cli.display import note, print_json, print_table, say, working
from ferrule.cli.job import Job
from ferrule.cli.signals import unwinding_on_signals
from ferrule.errors import printable
from ferrule.format import is_standard_output, replacing
from ferrule.tools import profiling
from ferrule.tools.profiling import Latency, Profile, Work
from ferrule.tools.quantities import counted, seconds_text, three_digits

_TRACE = FileKind("--trace", (".json",), (b'{"displayTimeUnit"',))
_NUMBERS = ("time", "share", "calls", "GFLOP/s", "GB/s")


@dataclass(frozen=True)
class Display:
    """How to show a profile. JSON has every row."""

    by_layer: bool
    top: int
    json: bool


def profile(
    model: ModelArguments,
    inputs: InputArguments,
    display: Display,
    *,
    runs: int | None,
    warmup: int,
    trace: Path | None,
) -> None:
    """Time a model and its kernels."""
    job = Job(model, inputs)
    job.check_destination(trace, _TRACE)
    is_quiet = is_standard_output(trace)
    with working(animated=False) as progress:
        *earlier, feeds = job.series()
        timings = profiling.profile(
            job.subject.graph,
            job.options,
            feeds,
            earlier=earlier,
            runs=runs,
            warmup=warmup,
            progress=progress,
        )
    if trace:
        with unwinding_on_signals(), replacing(trace) as file:
            file.write(json.dumps(profiling.trace(timings, job.subject.name)).encode())
    if is_quiet:
        return
    if display.json:
        tables = {"kinds": timings.kinds, "layers": timings.layers, "kernels": timings.kernels}
        records = {name: list(map(_record, works)) for name, works in tables.items()}
        print_json({"latency": timings.latency, **records})
    else:
        _print_profile(timings, display)
    if job.subject.graph.state:
        note(f"Each run is step {len(earlier) + 1} of a session.")
    if trace:
        note(f"Saved {printable(str(trace))}; open it at https://ui.perfetto.dev.")


def _record(work: Work) -> dict[str, object]:
    rates = ("gflops_per_second", "gigabytes_per_second")
    return vars(work) | {name: getattr(work, name) for name in rates}


def _print_profile(timings: Profile, display: Display) -> None:
    _print_latency(timings.latency)
    total = sum(work.seconds for work in timings.kernels)
    say()
    rows = ([*_figures(work, total), _label(work)] for work in _slowest(timings.kinds))
    print_table([*_NUMBERS, "kernel"], rows, numeric=_NUMBERS)
    works = timings.layers if display.by_layer else timings.kernels
    shown = _slowest(works)[: display.top] if display.top else works
    say()
    rows = ([*_figures(work, total), _label(work), work.layer] for work in shown)
    print_table([*_NUMBERS, "kernel", "source layer"], rows, numeric=_NUMBERS)
    if rest := len(works) - len(shown):
        seconds = seconds_text(total - sum(work.seconds for work in shown))
        say(f"and {seconds} in {counted(rest, 'other row')}; --top 0 shows all")


def _print_latency(latency: Latency) -> None:
    times = {
        "first run": latency.first,
        "fastest": latency.minimum,
        **{f"p{rank}": seconds for rank, seconds in latency.percentiles.items()},
        "slowest": latency.maximum,
        "mean": latency.mean,
    }
    headers = ["runs", *times]
    print_table(headers, [[str(latency.runs), *map(seconds_text, times.values())]], numeric=headers)


def _slowest(works: Sequence[Work]) -> list[Work]:
    return sorted(works, key=lambda work: -work.seconds)


def _label(work: Work) -> str:
    label = f"{work.kernel} [{work.method}]" if work.method else work.kernel
    return f"{label} (host)" if work.on_host else label


def _figures(work: Work, total: float) -> list[str]:
    rates = (work.gflops_per_second, work.gigabytes_per_second)
    return [
        seconds_text(work.seconds),
        f"{work.seconds / total:.1%}" if total else "-",
        str(work.launches),
        *("-" if rate is None else three_digits(rate) for rate in rates),
    ]
