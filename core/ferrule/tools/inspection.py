"""What a model is made of and what it costs: the facts that `ferrule inspect` shows."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Literal, TypeAlias

from ferrule import _native
from ferrule.errors import InputError, UnsupportedError, printable
from ferrule.frontend.reading import Reading
from ferrule.frontend.survey import refusal
from ferrule.ir import Graph, Value, dims
from ferrule.runtime.calling import call_inputs, call_outputs
from ferrule.runtime.model import Model, program_of
from ferrule.runtime.options import Options
from ferrule.targets.program import Program
from ferrule.targets.schedule import Schedule, Segment, Site
from ferrule.targets.state import Update, plan_state
from ferrule.tools.inputs import Sizes, choose_sizes, evaluated
from ferrule.tools.kernels import Kernel, kernels_of, layer_of, macs_of, weight_bytes
from ferrule.tools.quantities import bytes_text, count_text
from ferrule.tools.subject import Subject, optimized

Stage: TypeAlias = Literal["source", "imported", "optimized", "kernels"]

_UPDATES = {
    Update.REPLACE: "replaced",
    Update.APPEND: "appended to in place",
    Update.SCATTER: "scattered into in place",
}


@dataclass(frozen=True)
class Amount:
    """A count. It is only a lower bound, and not `exact`, if data decides some of the work."""

    value: int
    exact: bool

    def text(self, spell: Callable[[int], str]) -> str:
        """The count as `spell` writes it, hedged if it must be."""
        if self.exact:
            return spell(self.value)
        return f"at least {spell(self.value)}" if self.value else "not known before a run"


@dataclass(frozen=True)
class Costs:
    """What a compiled model takes, with its free sizes at `sizes`.

    Attributes:
        parameters: The elements of its constants, scalars aside, before optimisation.
        arena_bytes: What the planner lays a run's intermediates out in.
        host_kernels: The source nodes of each op that the target has no kernel for.
    """

    target: str
    sizes: dict[str, int]
    parameters: int
    macs: Amount
    weight_bytes: int
    arena_bytes: Amount
    host_kernels: dict[str, list[str]]

    def in_words(self) -> list[tuple[str, str]]:
        """The figures with their captions."""
        sizes = ", ".join(f"{printable(name)}={size}" for name, size in self.sizes.items())
        return [
            ("parameters", count_text(self.parameters)),
            ("multiply-accumulates", self.macs.text(count_text)),
            (f"weights on {self.target}", bytes_text(self.weight_bytes)),
            ("arena for a run", self.arena_bytes.text(bytes_text)),
            *([("counted at", sizes)] if sizes else []),
        ]


@dataclass(frozen=True)
class StateSummary:
    """One state.

    Attributes:
        output: The one that feeds it.
        update: How a step changes it, or `None` if the model cannot be converted.
    """

    type: str
    output: str
    update: str | None


@dataclass(frozen=True)
class Summary:
    """A model in figures.

    Attributes:
        inputs, outputs: Their types, by name. The state is not among them.
        operators: At each stage, how often each op occurs, commonest first.
        unsupported: The source nodes of each operator that has no converter.
        costs: `None` if the model cannot be converted.
    """

    name: str
    frontend: str | None
    metadata: dict[str, str]
    inputs: dict[str, str]
    outputs: dict[str, str]
    state: dict[str, StateSummary]
    operators: dict[Stage, dict[str, int]]
    unsupported: dict[str, list[str]]
    costs: Costs | None

    def in_words(self) -> list[tuple[str, str]]:
        """The frontend and the costs, with their captions."""
        frontend = [("frontend", self.frontend)] if self.frontend else []
        return frontend + (self.costs.in_words() if self.costs else [])


class Inspection:
    """A model at each stage of compilation. A stage is reached only if something asks for it."""

    def __init__(self, subject: Subject, options: Options) -> None:
        self.subject, self._options = subject, options

    @functools.cached_property
    def refusal(self) -> UnsupportedError | None:
        """The error that lists the unsupported operators, if they keep it from being converted."""
        reading = self.subject.reading
        if reading is None or not (operators := reading.unsupported()):
            return None
        try:
            _ = self.subject.graph  # they may all stand in branches that are never taken
        except UnsupportedError:
            return refusal(operators, reading.name, reading.distribution)
        return None

    @functools.cached_property
    def optimized(self) -> Graph:
        """The graph after the portable passes."""
        return optimized(self.subject.graph, self._options.opt_level)

    @functools.cached_property
    def program(self) -> Program:
        """The program for the target."""
        return program_of(Model(self.optimized, self._options))

    def sizes(self, named: Mapping[str, int]) -> Sizes:
        """The sizes to count work and memory at: those `named`, and usual ones for the rest."""
        return {} if self.refusal else choose_sizes(self.subject, named, {})

    def summary(self, sizes: Sizes) -> Summary:
        """The figures. A model with unsupported operators has only those of its source."""
        reading = self.subject.reading
        if reading and self.refusal:
            return _source_summary(reading)
        graph = self.subject.graph
        operators: dict[Stage, dict[str, int]] = {
            "optimized": _counts(node.op.mnemonic for node in self.optimized.body.walk()),
            "kernels": _counts(kernel.site.label for kernel in kernels_of(self.program)),
        }
        return Summary(
            self.subject.name,
            reading.frontend.name if reading else None,
            dict(graph.metadata),
            _types(call_inputs(graph)),
            _types(call_outputs(graph)),
            {
                item.state.input: StateSummary(
                    str(item.type), item.state.output, _UPDATES[item.update]
                )
                for item in plan_state(self.optimized)
            },
            (_source_operators(reading) if reading else {}) | operators,
            {},
            self._costs(sizes),
        )

    def _costs(self, sizes: Sizes) -> Costs:
        host_kernels: dict[str, list[str]] = {}
        for site in (kernel.site for kernel in kernels_of(self.program) if kernel.site.on_host):
            host_kernels.setdefault(site.label, []).append(layer_of(site))
        return Costs(
            self._options.target,
            {symbol.name: size for symbol, size in sizes.items()},
            _parameters(self.subject.graph),
            _macs(self.optimized, sizes),
            weight_bytes(self.program),
            _arena_bytes(self.program, sizes),
            host_kernels,
        )

    def listing(self, stage: Stage) -> str:
        """The model at a stage, one line to a node or kernel."""
        if stage == "kernels":
            kernels = {kernel.site: kernel for kernel in kernels_of(self.program)}
            return "\n".join(_schedule_lines(self.program.schedule, kernels, ""))
        if stage != "source":
            return str(self.optimized if stage == "optimized" else self.subject.graph)
        if self.subject.reading is None:
            raise InputError(
                "a .ferrule file does not keep its source; its first stage is imported"
            )
        return "\n".join(_source_lines(self.subject.reading))


def _source_summary(reading: Reading) -> Summary:
    model = reading.model
    types = {name: str(item.type) if item.ranked else "?" for name, item in model.inputs.items()}
    state = {
        item.input: StateSummary(types.get(item.input, "?"), item.output, None)
        for item in reading.state
    }
    fed_back = {item.output for item in state.values()}
    return Summary(
        reading.name,
        reading.frontend.name,
        dict(model.metadata),
        {name: type_ for name, type_ in types.items() if name not in state},
        {name: "?" for name in reading.outputs if name not in fed_back},
        state,
        _source_operators(reading),
        {op: [node.name for node in nodes] for op, nodes in reading.unsupported().items()},
        None,
    )


def _source_operators(reading: Reading) -> dict[Stage, dict[str, int]]:
    return {"source": _counts(node.op_type for node in reading.nodes())}


def _counts(names: Iterable[str]) -> dict[str, int]:
    return dict(Counter(names).most_common())


def _types(values: Mapping[str, Value]) -> dict[str, str]:
    return {name: str(value.type) for name, value in values.items()}


def _parameters(graph: Graph) -> int:
    constants = {value for node in graph.body.walk() for value in node.inputs if value.is_constant}
    return sum(dims.bounds(value.size)[1] for value in constants if value.rank)


def _macs(graph: Graph, sizes: Sizes) -> Amount:
    counts = [evaluated(macs_of([node]), sizes) for node in graph.body]
    in_regions = macs_of(node for node in graph.body.walk() if node.block is not graph.body)
    return Amount(sum(count or 0 for count in counts), None not in counts and in_regions == 0)


def _arena_bytes(program: Program, sizes: Sizes) -> Amount:
    """Segments run one after another in the same arena, so the largest decides."""
    planned = []
    for native in program.segments.values():
        if sizes.keys() >= set(native.symbols):
            try:
                planned.append(native.segment.arena_bytes([sizes[s] for s in native.symbols]))
            except _native.RunError:  # no run gets this far at these sizes
                continue
    return Amount(max(planned, default=0), len(planned) == len(program.segments))


def _source_lines(reading: Reading) -> Iterator[str]:
    for node in reading.nodes():
        results = ", ".join(printable(name or "_") for name in node.outputs)
        operands = ", ".join(map(printable, node.reads()))
        yield f"{results} = {printable(node.op_type)}({operands})  # {printable(node.name)}"


def _schedule_lines(
    schedule: Schedule, kernels: Mapping[Site, Kernel], indent: str
) -> Iterator[str]:
    for step in schedule.steps:
        if isinstance(step, Segment):
            yield f"{indent}segment:" if step.calls else f"{indent}check sizes"
            for kernel in (kernels[call.site] for call in step.calls):
                results = ", ".join(map(str, kernel.results))
                yield f"{indent}  {kernel.label} -> {results}{_comment(kernel.site)}"
            continue
        place = "HOST " if step.site.on_host else ""
        symbols = "".join(f" {symbol}" for symbol in step.binds)
        yield f"{indent}{place}{step.site.label}{symbols}{_comment(step.site)}"
        for region in step.regions:
            yield f"{indent}  region:"
            yield from _schedule_lines(region, kernels, f"{indent}    ")


def _comment(site: Site) -> str:
    names = ", ".join(printable(origin.name) for origin in site.origins)
    return f"  # {names}" if names else ""
