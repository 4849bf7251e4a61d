"""Finding the stage of compilation at which a model's results go wrong.

The stages are taken away from the last to the first: reduced precision, fusion, the rewrites, and
the kernels, whose place the ops' NumPy references take. The first whose absence cures the mismatch
is at fault. If none does, the imported graph is wrong, and is held against the source node by node.

In a model with steps, such as a quantised one, rounding alone can cause a mismatch. There the graph
is first held against the framework's run, and each of Ferrule's runs then against the graph, both
by a `replay`. If neither shows a fault, there is none.
"""

from __future__ import annotations

import bisect
import dataclasses
import functools
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from ferrule.errors import DeviceError, FerruleError, quoted
from ferrule.frontend import discovery
from ferrule.frontend.reading import Reading
from ferrule.ir import Builder, Graph, Node, Origin
from ferrule.ir.copying import copy_graph
from ferrule.ops.tensor.creation import Random
from ferrule.passes import rewrite_names
from ferrule.runtime.model import Model, program_of
from ferrule.runtime.options import Options
from ferrule.tools.conversion_faults import WRONG_IMPORT, find_wrong_converter
from ferrule.tools.finding import Finding, origin_of
from ferrule.tools.kernels import kernels_of
from ferrule.tools.replay import replay, run_references
from ferrule.tools.steps import (
    cuts_between_kernels,
    origins_of_steps,
    steps_of,
)
from ferrule.tools.subject import Progress, compiled, optimized
from ferrule.tools.tolerance import Tolerance

_Results: TypeAlias = Mapping[str, Any]
_Runner: TypeAlias = Callable[[Graph], _Results]
"""One way of running an imported graph."""


@dataclass(frozen=True)
class Case:
    """A mismatch.

    Attributes:
        reading: `None` if there is no framework to ask for intermediates.
        graph_is_right: Whether the imported graph is known to mean what is `expected`.
    """

    graph: Graph
    reading: Reading | None
    options: Options
    feeds: Mapping[str, Any]
    expected: _Results
    tolerance: Tolerance
    progress: Progress
    graph_is_right: bool

    def model(self, graph: Graph, *, fuse: bool = False) -> Model:
        """A graph as it stands, lowered for the target at the model's own precision."""
        level = self.options.opt_level if fuse else 0
        return Model(graph, dataclasses.replace(self.options, opt_level=level, precision=None))

    def run(self, graph: Graph, *, fuse: bool = False) -> _Results:
        """The results of `model`."""
        return self.model(graph, fuse=fuse).run({name: self.feeds[name] for name in graph.inputs})

    def run_as_asked(self, graph: Graph) -> _Results:
        """The results of an imported graph, after every stage."""
        return compiled(graph, self.options).run(self.feeds)

    def is_right(self, run: _Runner) -> bool:
        """Whether a way of running the model gives the expected outputs, but for rounding."""
        try:
            actual = run(self.graph)
            if self.agree(actual, self.expected):
                return True
            if not (self.graph_is_right and steps_of(self.graph)):
                return False
            witness, stray = self.follow(run)
        except DeviceError:
            raise
        except FerruleError:
            return False
        # The witness speaks for the run only if returning more tensors has changed no output.
        return stray is None and self.agree(witness, actual)

    def agree(self, actual: _Results, expected: _Results) -> bool:
        """Whether each of some outputs is within the tolerance."""
        compare = self.tolerance.of_output
        return all(compare(actual[name], value).ok for name, value in expected.items())

    def find_converter(self) -> Finding | None:
        """The source node that the imported graph gets wrong, if there is one."""
        assert self.reading is not None
        self.progress("Comparing each source node")
        return find_wrong_converter(self.reading, self.feeds, self.expected, self.tolerance)

    def follow(self, run: _Runner) -> tuple[_Results, tuple[Origin, str] | None]:
        """Replay a run of Ferrule's own. It gives its tensors, and the first that is wrong."""
        graph = copy_graph(self.graph)
        cuts = {f"\0{index}": value for index, value in enumerate(cuts_between_kernels(graph))}
        Builder(graph).outputs(cuts)
        graph.signature, witness = None, run(graph)
        due = replay(graph, self.feeds, {name: witness[name] for name in cuts}, self.tolerance)
        for name in [*cuts, *self.graph.outputs]:
            compare = self.tolerance.of_rounding if name in cuts else self.tolerance.of_output
            if problem := compare(witness[name], due[name]).problem:
                node = graph.outputs[name].producer
                return witness, (origin_of(node) if node else Origin(name, "output"), problem)
        return witness, None


def diagnose(case: Case) -> Finding | None:
    """The cause of a mismatch, or `None` if that is only rounding which steps have magnified."""
    level = case.options.opt_level
    final = optimized(case.graph, level)
    if draws := random_nodes(final):
        text = (
            "The model draws random numbers, which no two runtimes draw alike. "
            "Choose tensors that do not depend on them as its outputs."
        )
        return Finding("randomness", text, origin_of(draws[0]), "its result is random")
    references = functools.partial(run_references, feeds=case.feeds)
    if steps_of(case.graph):
        if case.reading:
            if (finding := case.find_converter()) and not case.is_right(references):
                return finding
            case = dataclasses.replace(case, graph_is_right=True)
        case.progress("Judging each stretch between steps")
        if case.is_right(case.run_as_asked):
            return None
    if precision := case.options.precision:
        case.progress("Trying the model's own precision")
        if case.is_right(lambda graph: case.run(optimized(graph, level), fuse=True)):
            text = f"The results match at the model's own precision, so {precision} is too coarse."
            return Finding("precision", text)
    case.progress("Trying without fusion")
    if level == 2 and case.is_right(lambda graph: case.run(optimized(graph, level))):
        return _blame_fusion(case, final)
    case.progress("Trying without rewrites")
    plain = optimized(case.graph, 0)
    if level and case.is_right(lambda graph: case.run(optimized(graph, 0))):
        return _blame_rewrites(case, plain)
    case.progress("Trying without kernels")
    if case.graph_is_right or case.is_right(references):
        return _blame_kernel(case, plain)
    if case.reading:
        return case.find_converter() or Finding("converter", WRONG_IMPORT)
    text = "If the saved outputs are for these inputs, verify the source to find the node."
    if steps_of(case.graph):
        text += " That also tells a fault from rounding at a step, which outputs alone cannot."
    return Finding("converter", f"The imported graph does not give the saved outputs. {text}")


def random_nodes(graph: Graph) -> list[Node]:
    """The nodes that draw random numbers."""
    return [node for node in graph.body.walk() if isinstance(node.op, Random)]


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
        case,
    )


def _blame_kernel(case: Case, graph: Graph) -> Finding:
    case.progress("Comparing kernels with their references")
    text = (
        "The results match when each op is run by its NumPy reference, "
        f"so a kernel of the {case.options.target} target is at fault."
    )
    probe = _Probe(graph, lambda _: True)
    actual, expected = case.run(probe.graph), run_references(probe.graph, case.feeds)
    return probe.locate(Finding("kernel", text), actual, expected, case)


def _blame_rewrites(case: Case, plain: Graph) -> Finding:
    names = rewrite_names(added=discovery.installed_plugins().rewrites)

    def with_only(enabled: Sequence[str], graph: Graph) -> Graph:
        return optimized(graph, case.options.opt_level, set(names).difference(enabled))

    def fails(enabled: Sequence[str]) -> bool:
        case.progress(f"Bisecting: {len(enabled)} of {len(names)} rewrites")
        return not case.is_right(lambda graph: case.run(with_only(enabled, graph)))

    culprits = fewest_that_fail(names, fails)
    graph = with_only(culprits, case.graph)
    if case.is_right(lambda given: run_references(with_only(culprits, given), case.feeds)):
        return _blame_kernel(case, graph)  # a rewrite only led to an op whose kernel is wrong
    *others, last = map(quoted, culprits)
    together = f", together with {' and '.join(others)}" if others else ""
    text = f"The results match at opt_level 0. At fault is the rewrite {last}{together}."
    before, after = _Probe(plain, lambda _: True), _Probe(graph, lambda _: True)
    return before.locate(
        Finding("rewrite", text, rewrites=tuple(culprits)),
        {name: item for name, item in case.run(after.graph).items() if name in after.named},
        case.run(before.graph),
        case,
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

    def locate(self, finding: Finding, actual: _Results, expected: _Results, case: Case) -> Finding:
        """`finding`, with the first node whose results differ."""
        for compare in (case.tolerance.of_intermediate, case.tolerance.of_output):
            for name, value in self.graph.outputs.items():
                if name in actual and (problem := compare(actual[name], expected[name]).problem):
                    assert value.producer is not None
                    node = origin_of(value.producer)
                    if origins_of_steps(case.graph).intersection(value.producer.origins):
                        # This step may only have rounded the other way, unlike one that strays.
                        node, problem = case.follow(case.run_as_asked)[1] or (node, problem)
                    return dataclasses.replace(finding, node=node, problem=problem)
        return finding
