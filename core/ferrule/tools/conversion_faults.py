"""Holding an imported graph against its source's framework, node by node."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

from ferrule.errors import FerruleError
from ferrule.frontend.reading import Reading
from ferrule.frontend.source import SourceNode
from ferrule.tools.difference import Difference
from ferrule.tools.effects import run_source
from ferrule.tools.finding import Finding
from ferrule.tools.replay import replay
from ferrule.tools.steps import cuts_at_source_nodes
from ferrule.tools.tolerance import Tolerance

WRONG_IMPORT = "The imported graph is already wrong, so a converter or the reader is at fault."

_Tensors: TypeAlias = Mapping[str, Any]
_Comparison: TypeAlias = Callable[[object, object], Difference]


def find_wrong_converter(
    reading: Reading, feeds: _Tensors, expected: _Tensors, tolerance: Tolerance
) -> Finding | None:
    """Replay the framework's run, which gave `expected`. If every stretch is right, `None`."""
    producers = _producers(reading)
    try:
        shown, _ = run_source(reading, feeds, [*producers, *reading.outputs])
        fault = _first_fault(reading, feeds, shown, tolerance)
    except FerruleError as error:
        text = f"Its nodes cannot be compared one by one: {error}"
        return Finding("converter", f"{WRONG_IMPORT} {text}")
    if fault is None:
        if all(tolerance.of_output(shown.get(name), item).ok for name, item in expected.items()):
            return None
        return Finding("converter", f"{WRONG_IMPORT} The framework cannot show the run it made.")
    name, problem = fault
    text, node = WRONG_IMPORT, producers.get(reading.outputs.get(name, name))
    if node is None:
        return Finding("converter", text)
    if any(read in producers and read not in shown for read in node.reads()):
        text += " The framework cannot show every tensor, so it may be an earlier node's."
    return Finding("converter", text, node.origin, problem)


def _first_fault(
    reading: Reading, feeds: _Tensors, shown: _Tensors, tolerance: Tolerance
) -> tuple[str, str] | None:
    """The name of the tensor at which the graph goes wrong, and what is wrong with it."""
    graph, outputs = reading.convert(list(shown)), {*reading.outputs, *reading.outputs.values()}
    at_steps = cuts_at_source_nodes(graph)
    cuts = {name: shown[name] for name, value in graph.outputs.items() if value in at_steps}

    def usual(name: str) -> _Comparison:
        if name in cuts:
            return tolerance.of_rounding
        return tolerance.of_output if name in outputs else tolerance.of_intermediate

    slack = reading.frontend.code_error
    fault = _first_problem(shown, replay(graph, feeds, cuts, tolerance, slack), shown, usual)
    if fault is None:
        return None
    # That node may only have magnified an earlier, slight fault. So run each on the right inputs.
    alone, names = replay(graph, feeds, shown, tolerance, slack), list(shown)
    earlier = names[: names.index(fault[0])]
    return (
        _first_problem([fault[0]], alone, shown, usual)
        or _first_problem(earlier, alone, shown, lambda _: tolerance.of_rounding)
        or fault
    )


def _first_problem(
    names: Iterable[str],
    actual: _Tensors,
    expected: _Tensors,
    comparison: Callable[[str], _Comparison],
) -> tuple[str, str] | None:
    for name in names:
        if problem := comparison(name)(actual[name], expected[name]).problem:
            return name, problem
    return None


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
