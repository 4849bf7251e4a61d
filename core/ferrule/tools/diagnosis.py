"""Finding the stage of compilation at which a model's results go wrong.

The stages are taken away from the last to the first: reduced precision, fusion, the rewrites, and
the kernels, whose place the ops' NumPy references take. The first whose absence cures the mismatch
is at fault. If none does, the imported graph is wrong, and is held against the source node by node.
"""

from __future__ import annotations

import bisect
import dataclasses
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from ferrule.errors import DeviceError, FerruleError, quoted
from ferrule.frontend import discovery
from ferrule.frontend.reading import Reading
from ferrule.frontend.source import SourceNode
from ferrule.ir import Graph, Node, Origin, evaluate
from ferrule.ir.copying import copy_graph
from ferrule.ops.creation import Random
from ferrule.passes import rewrite_names
from ferrule.runtime.feeds import prepare, present
from ferrule.runtime.model import Model, program_of
from ferrule.runtime.options import Options
from ferrule.tools.kernels import kernels_of
from ferrule.tools.subject import Progress, optimized
from ferrule.tools.tolerance import Tolerance

Cause: TypeAlias = Literal["converter", "rewrite", "kernel", "fusion", "precision", "randomness"]
_Results: TypeAlias = Mapping[str, Any]


@dataclass(frozen=True)
class Finding:
    """Why results differ.

    Attributes:
        node: The source node at which they start to, if that could be told.
        problem: What is wrong with that node's result.
        rewrites: The fewest that together cause it. Earlier ones may only prepare for the last.
    """

    cause: Cause
    explanation: str
    node: Origin | None = None
    problem: str | None = None
    rewrites: tuple[str, ...] = ()

    def __str__(self) -> str:
        if self.node is None:
            return self.explanation
        return f"{self.explanation}\nThe first to diverge is {self.node}: {self.problem}."


@dataclass(frozen=True)
class Case:
    """A mismatch. `reading` is `None` if there is no framework to ask for intermediates."""

    graph: Graph
    reading: Reading | None
    options: Options
    feeds: Mapping[str, Any]
    expected: _Results
    tolerance: Tolerance
    progress: Progress

    def model(self, graph: Graph, *, fuse: bool = False) -> Model:
        """A graph as it stands, lowered for the target at the model's own precision."""
        level = self.options.opt_level if fuse else 0
        return Model(graph, dataclasses.replace(self.options, opt_level=level, precision=None))

    def run(self, graph: Graph, *, fuse: bool = False) -> _Results:
        """The results of `model`."""
        return self.model(graph, fuse=fuse).run({name: self.feeds[name] for name in graph.inputs})

    def is_right(self, run: Callable[[], _Results]) -> bool:
        """Whether a way of running the model gives the expected outputs."""
        try:
            actual = run()
        except DeviceError:
            raise
        except FerruleError:
            return False
        compare = self.tolerance.of_output
        return all(compare(actual[name], value).ok for name, value in self.expected.items())


def run_references(graph: Graph, feeds: Mapping[str, Any]) -> dict[str, Any]:
    """Like `Model.run`, with no kernel: each op is run by its NumPy reference."""
    types = {name: value.type for name, value in graph.inputs.items()}
    results = evaluate(graph, dict(zip(types, prepare(types, feeds), strict=True)))
    return {name: present(results[name], value.type) for name, value in graph.outputs.items()}


def diagnose(case: Case) -> Finding:
    """The cause of a mismatch."""
    final = optimized(case.graph, case.options.opt_level)
    if draws := [node for node in final.body.walk() if isinstance(node.op, Random)]:
        text = (
            "The model draws random numbers, which no two runtimes draw alike. "
            "Choose tensors that do not depend on them as its outputs."
        )
        return Finding("randomness", text, _origin(draws[0]), "its result is random")
    if precision := case.options.precision:
        case.progress("Trying the model's own precision")
        if case.is_right(lambda: case.run(final, fuse=True)):
            text = f"The results match at the model's own precision, so {precision} is too coarse."
            return Finding("precision", text)
    case.progress("Trying without fusion")
    if case.options.opt_level == 2 and case.is_right(lambda: case.run(final)):
        return _blame_fusion(case, final)
    case.progress("Trying without rewrites")
    plain = optimized(case.graph, 0)
    if case.options.opt_level and case.is_right(lambda: case.run(plain)):
        return _blame_rewrites(case, plain)
    case.progress("Trying without kernels")
    if case.is_right(lambda: run_references(plain, case.feeds)):
        return _blame_kernel(case, plain)
    return _blame_converter(case)


def _blame_fusion(case: Case, graph: Graph) -> Finding:
    """Only results of whole kernels are looked at, since returning any other undoes the fusion."""
    case.progress("Comparing fused kernels")
    sites = [kernel.site for kernel in kernels_of(program_of(case.model(graph, fuse=True)))]
    ends = {(node.op, node.origins) for site in sites for node in site.nodes[-1:]}
    probe = _Probe(graph, lambda node: (node.op, node.origins) in ends)
    return probe.locate(
        Finding("fusion", "The results match without fusion, so a fused kernel is at fault."),
        case.run(probe.graph, fuse=True),
        case.run(probe.graph),
        case.tolerance,
    )


def _blame_kernel(case: Case, graph: Graph) -> Finding:
    case.progress("Comparing kernels with their references")
    text = (
        "The results match when each op is run by its NumPy reference, "
        f"so a kernel of the {case.options.target} target is at fault."
    )
    probe = _Probe(graph, lambda _: True)
    actual, expected = case.run(probe.graph), run_references(probe.graph, case.feeds)
    return probe.locate(Finding("kernel", text), actual, expected, case.tolerance)


def _blame_rewrites(case: Case, plain: Graph) -> Finding:
    names = rewrite_names(added=discovery.installed_plugins().rewrites)

    def with_only(enabled: Sequence[str]) -> Graph:
        return optimized(case.graph, case.options.opt_level, set(names).difference(enabled))

    def fails(enabled: Sequence[str]) -> bool:
        case.progress(f"Bisecting: {len(enabled)} of {len(names)} rewrites")
        return not case.is_right(lambda: case.run(with_only(enabled)))

    culprits = fewest_that_fail(names, fails)
    graph = with_only(culprits)
    if case.is_right(lambda: run_references(graph, case.feeds)):
        return _blame_kernel(case, graph)  # a rewrite only led to an op whose kernel is wrong
    *others, last = map(quoted, culprits)
    together = f", together with {' and '.join(others)}" if others else ""
    text = f"The results match at opt_level 0. At fault is the rewrite {last}{together}."
    before, after = _Probe(plain, lambda _: True), _Probe(graph, lambda _: True)
    return before.locate(
        Finding("rewrite", text, rewrites=tuple(culprits)),
        {name: item for name, item in case.run(after.graph).items() if name in after.named},
        case.run(before.graph),
        case.tolerance,
    )


def fewest_that_fail(names: Sequence[str], fails: Callable[[Sequence[str]], bool]) -> list[str]:
    """Some of `names` that fail, each of them needed, given that all do and none do not.

    Bisection finds the shortest prefix that fails, whose last name is needed. With that one kept,
    the same is done to the rest of the prefix.
    """
    needed: list[str] = []

    def prefix_fails(length: int) -> bool:
        return fails([*names[:length], *needed])

    end = len(names)
    while end and not (needed and fails(needed)):
        end = bisect.bisect_left(range(end), True, lo=1, key=prefix_fails) - 1
        needed.insert(0, names[end])
    return needed


def _blame_converter(case: Case) -> Finding:
    text = "The imported graph is already wrong, so a converter or the reader is at fault."
    if case.reading is None:
        advice = "If the saved outputs are for these inputs, verify the source to find the node."
        return Finding("converter", f"{text} {advice}")
    case.progress("Comparing each source node")
    producers = _producers(case.reading)
    try:
        expected = case.reading.run(case.feeds, list(producers))
        actual = case.run(optimized(case.reading.convert(list(expected)), 0))
    except FerruleError as error:
        return Finding("converter", f"{text} Its nodes cannot be compared one by one: {error}")
    outputs = set(case.reading.outputs.values())
    for name, value in expected.items():
        compare = case.tolerance.of_output if name in outputs else case.tolerance.of_intermediate
        if problem := compare(actual[name], value).problem:
            node = producers[name]
            if any(read in producers and read not in expected for read in node.reads()):
                text += " The framework cannot show every tensor, so it may be an earlier node's."
            return Finding("converter", text, node.origin, problem)
    return Finding("converter", text)


def _producers(reading: Reading) -> dict[str, SourceNode]:
    """The source's tensors in order, but for extra results that nothing reads."""
    nodes = reading.nodes()
    read = {*reading.outputs.values(), *(name for node in nodes for name in node.reads())}
    return {
        name: node
        for node in nodes
        for index, name in enumerate(node.outputs)
        if name is not None and (index == 0 or name in read)
    }


class _Probe:
    """A copy of a graph that returns the results of some nodes of its main block.

    Attributes:
        named: The outputs that are called by their source tensors' names, which rewrites pass on.
    """

    def __init__(self, graph: Graph, chosen: Callable[[Node], bool]) -> None:
        self.graph = copy_graph(graph)
        values = [value for node in self.graph.body if chosen(node) for value in node.outputs]
        counts = Counter(value.name for value in values)
        self.named = {name for name, count in counts.items() if name and count == 1}
        self.graph.body.results = values
        self.graph.output_names = [
            value.name if value.name in self.named else f"\0{index}"
            for index, value in enumerate(values)
        ]
        self.graph.signature = None

    def locate(
        self, finding: Finding, actual: _Results, expected: _Results, tolerance: Tolerance
    ) -> Finding:
        """`finding`, with the first node whose results differ."""
        for compare in (tolerance.of_intermediate, tolerance.of_output):
            for name, value in self.graph.outputs.items():
                if name in actual and (problem := compare(actual[name], expected[name]).problem):
                    assert value.producer is not None
                    return dataclasses.replace(
                        finding, node=_origin(value.producer), problem=problem
                    )
        return finding


def _origin(node: Node) -> Origin:
    """A graph that was built by hand has no source nodes, and its own stand in."""
    if node.origins:
        return node.origins[0]
    return Origin(next((value.name for value in node.outputs), "") or "?", node.op.mnemonic)
