"""Timing a model: whole runs as a caller sees them, and then each kernel within a run."""

from __future__ import annotations

import dataclasses
import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ferrule.ir import Graph, Origin
from ferrule.runtime.model import Model, program_of
from ferrule.runtime.options import Options
from ferrule.runtime.session import Session, watched_step
from ferrule.targets.program import Timing
from ferrule.tools.inputs import evaluated
from ferrule.tools.kernels import Kernel, kernels_of, layer_of, methods_of
from ferrule.tools.series import Series, naming_step
from ferrule.tools.subject import Progress, compiled, quietly

_Key = TypeVar("_Key")
_Item = TypeVar("_Item")

PERCENTILES = (50, 90, 99)

_SECONDS_OF_RUNS = 2.0
_MIN_RUNS, _MAX_RUNS = 5, 1000
_MAX_KERNEL_RUNS = 15


@dataclass(frozen=True)
class Latency:
    """The seconds that whole runs take. The `first` plans for its sizes, and is not among them."""

    runs: int
    first: float
    minimum: float
    percentiles: dict[int, float]
    maximum: float
    mean: float


@dataclass(frozen=True)
class Work:
    """What one or more kernels do in a run.

    Attributes:
        method: The microkernel or algorithm that ran, if there was a choice.
        layer: The name of the main source node.
        sources: All the source nodes.
        launches: More than one to a kernel if it stands in a loop.
        flops: Twice the multiply-accumulates; other arithmetic is not counted.
        traffic: The bytes of its operands and results, whichever cache they are in.
    """

    kernel: str
    method: str
    layer: str
    sources: tuple[Origin, ...]
    on_host: bool
    launches: int
    seconds: float
    flops: int
    traffic: int

    @property
    def gflops_per_second(self) -> float | None:
        """`None` for a kernel without multiply-accumulates."""
        return self.flops / self.seconds / 1e9 if self.flops and self.seconds else None

    @property
    def gigabytes_per_second(self) -> float | None:
        """`None` if the bytes are not known."""
        return self.traffic / self.seconds / 1e9 if self.traffic and self.seconds else None


@dataclass(frozen=True)
class Profile:
    """The timings of a model on some inputs.

    Attributes:
        kernels: Each that ran, in order, with its median time in a run.
        kinds: The same, added up by kind of kernel.
        timeline: Each launch of a typical run.
    """

    latency: Latency
    kernels: list[Work]
    kinds: list[Work]
    timeline: list[Work]

    @property
    def layers(self) -> list[Work]:
        """The kernels added up by their main source node."""
        groups = _grouped((work.layer or index, work) for index, work in enumerate(self.kernels))
        return [
            _total(works, " + ".join(dict.fromkeys(work.kernel for work in works)))
            for works in groups.values()
        ]


class _Launch(NamedTuple):
    kernel: Kernel
    seconds: float
    values: tuple[int, ...]


def profile(
    graph: Graph,
    options: Options,
    feeds: Mapping[str, Any],
    *,
    earlier: Series = (),
    runs: int | None = None,
    warmup: int = 3,
    progress: Progress = quietly,
) -> Profile:
    """Compile and time a graph: `runs` times, or by default for about two seconds.

    With state, each run is one step of a new fork of a session that has taken the `earlier` ones.
    """
    progress("Compiling")
    model = compiled(graph, options)
    progress("Timing runs")
    session, series = model.session(), [*earlier, feeds]
    for index, inputs in enumerate(earlier):
        with naming_step(series, index):
            session.run(inputs)
    with naming_step(series, len(earlier)):
        latency = _latency(session.fork if graph.state else lambda: model, feeds, runs, warmup)
    progress("Timing kernels")
    timed = list(_timed_runs(model, session, feeds, min(latency.runs, _MAX_KERNEL_RUNS)))
    typical = sorted(timed, key=lambda run: sum(item.seconds for item in run))[len(timed) // 2]
    methods = methods_of(program_of(model))
    timeline = [_work(launch, methods.get(launch.kernel.site, "")) for launch in typical]
    kernels = _per_kernel(typical, timeline, timed)
    kinds = _grouped((kernel.site.label, work) for kernel, work in kernels.items())
    return Profile(
        latency,
        list(kernels.values()),
        [_total(works, label) for label, works in kinds.items()],
        timeline,
    )


def _latency(
    ready: Callable[[], Model | Session], feeds: Mapping[str, Any], runs: int | None, warmup: int
) -> Latency:
    def timed() -> float:
        run = ready().run
        start = time.perf_counter()
        run(feeds)
        return time.perf_counter() - start

    first = timed()
    for _ in range(warmup):
        timed()
    times: list[float] = []
    deadline = time.perf_counter() + _SECONDS_OF_RUNS
    while len(times) < (runs or _MIN_RUNS) or (
        runs is None and len(times) < _MAX_RUNS and time.perf_counter() < deadline
    ):
        times.append(timed())
    percentiles = {rank: float(np.percentile(times, rank)) for rank in PERCENTILES}
    return Latency(len(times), first, min(times), percentiles, max(times), statistics.fmean(times))


def _timed_runs(
    model: Model, session: Session, feeds: Mapping[str, Any], runs: int
) -> Iterator[list[_Launch]]:
    program = program_of(model)
    kernels: dict[object, Kernel] = {kernel.site: kernel for kernel in kernels_of(program)}
    for _ in range(runs):
        timings: list[Timing] = []
        watched_step(session.fork(), feeds, timings)
        yield [
            _Launch(kernels[program.sites[site]], seconds, tuple(values))
            for site, seconds, values in timings
        ]


def _work(launch: _Launch, method: str) -> Work:
    kernel, site = launch.kernel, launch.kernel.site
    sizes = dict(zip(kernel.symbols, launch.values, strict=True))
    return Work(
        kernel.label,
        method,
        layer_of(site),
        site.origins,
        site.on_host,
        1,
        launch.seconds,
        2 * (evaluated(kernel.macs, sizes) or 0),
        evaluated(kernel.traffic, sizes) or 0,
    )


def _per_kernel(
    typical: Sequence[_Launch], timeline: Sequence[Work], timed: Sequence[Sequence[_Launch]]
) -> dict[Kernel, Work]:
    """The work of the typical run, with each kernel's median time over all runs."""
    seconds = _grouped(
        (kernel, sum(times))
        for run in timed
        for kernel, times in _grouped((item.kernel, item.seconds) for item in run).items()
    )
    works = _grouped(zip((launch.kernel for launch in typical), timeline, strict=True))
    return {
        kernel: dataclasses.replace(
            _total(parts, parts[0].kernel), seconds=statistics.median(seconds[kernel])
        )
        for kernel, parts in works.items()
    }


def _grouped(pairs: Iterable[tuple[_Key, _Item]]) -> dict[_Key, list[_Item]]:
    groups = defaultdict(list)
    for key, item in pairs:
        groups[key].append(item)
    return groups


def _total(works: Sequence[Work], kernel: str) -> Work:
    layers = {work.layer for work in works}
    return Work(
        kernel,
        ", ".join(dict.fromkeys(work.method for work in works if work.method)),
        works[0].layer if len(layers) == 1 else "",
        tuple(dict.fromkeys(origin for work in works for origin in work.sources)),
        any(work.on_host for work in works),
        sum(work.launches for work in works),
        sum(work.seconds for work in works),
        sum(work.flops for work in works),
        sum(work.traffic for work in works),
    )


def trace(timings: Profile, name: str) -> dict[str, Any]:
    """The typical run in the Trace Event format, which Perfetto opens.

    The executor measures lengths, so the launches are laid end to end. Times are whole nanoseconds,
    which keeps rounding from making neighbours overlap.
    """
    events: list[dict[str, Any]] = []
    start = 0
    for work in timings.timeline:
        length = round(work.seconds * 1e9)
        details = {
            "source nodes": [f"{origin.op_type} {origin.name}" for origin in work.sources],
            "GFLOP/s": work.gflops_per_second,
            "GB/s": work.gigabytes_per_second,
        }
        span = {"ph": "X", "pid": 1, "ts": start / 1000, "dur": length / 1000, "args": details}
        category = "host" if work.on_host else "kernel"
        events.append(span | {"tid": 1, "cat": "layer", "name": work.layer or work.kernel})
        events.append(span | {"tid": 2, "cat": category, "name": work.kernel})
        start += length
    names = [("process", 1, name), ("thread", 1, "Source layers"), ("thread", 2, "Kernels")]
    titles = [
        {"ph": "M", "pid": 1, "tid": track, "name": f"{what}_name", "args": {"name": title}}
        for what, track, title in names
    ]
    return {"displayTimeUnit": "ms", "traceEvents": titles + events}
