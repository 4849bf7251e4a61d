"""One graph for every length, from recordings on each side of the model's questions about them."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from ferrule import UnsupportedError
from ferrule.frontend import Argument, Reference, SourceGraph, SourceNode
from ferrule.ir import Dim, Symbol, dims
from ferrule_pytorch.language.steps import MORE, PAST, Step, StepRecorder
from ferrule_pytorch.recording.comparing import Numbering
from ferrule_pytorch.recording.sizes import Point, Sizes

_USUAL = {MORE: 2, PAST: 5}
_TRIED = (0, 1, 2, 3, 4, 5, 7, 8, 15, 16, 31, 32, 33, 63, 64)
_MAX_RECORDINGS = 8


@dataclass
class _Case:
    """A recording, and the lengths at which it or one that is the same holds."""

    step: Step
    region: Dim


def general_step(recorder: StepRecorder, limit: int | None) -> SourceGraph:
    """A step that holds at all the lengths tried, and checks in each run that it holds.

    A guard is dropped only where a recording on its other side has proved to be the same.
    """
    first = recorder.record(_USUAL)
    cases, budget = [_Case(first, first.region)], _MAX_RECORDINGS - 1
    for more, past in itertools.product(_TRIED, repeat=2):
        at = {MORE: more, PAST: past}
        if (limit and past + more >= limit) or any(_holds(x.region, at) for x in cases):
            continue
        if not budget:
            line = next(line for guard, line in first.guards.items() if not _holds(guard, at))
            raise UnsupportedError(
                f"the model's Python takes too many paths, as the lengths decide\n  at {line}"
            )
        step, budget = recorder.record(at), budget - 1
        numbering = Numbering(_pins(step, at))
        same = (x for x in cases if numbering.of(x.step.graph) == numbering.of(step.graph))
        if case := next(same, None):
            case.region = dims.any_of(case.region, step.region)
        else:
            cases.append(_Case(step, step.region))
    return _joined(recorder, cases)


def _holds(condition: Dim, at: Point) -> bool:
    return dims.substitute(condition, at) == 1


def _pins(step: Step, at: Point) -> Point:
    """The lengths that a recording's guards leave only one value."""

    def is_pinned(symbol: Symbol) -> bool:
        larger = dims.substitute(step.region, {symbol: symbol + at[symbol] + 1})
        smaller = (dims.substitute(step.region, {symbol: size}) for size in range(at[symbol]))
        return all(condition == 0 for condition in (larger, *smaller))

    return {symbol: at[symbol] for symbol in filter(is_pinned, at)}


def _joined(recorder: StepRecorder, cases: Sequence[_Case]) -> SourceGraph:
    """A graph that takes the case that holds. It refuses a step that is empty or has no case."""
    tape, graph = recorder.tape(Sizes(_USUAL), prefix="lengths."), cases[0].step.graph
    inputs, results = graph.inputs, [tape.name("result") for _ in graph.outputs]

    def size(dim: Dim) -> Argument:
        return Argument(Reference(tape.size(dim), as_dim=True))

    for case in cases[1:]:
        branches = (Argument(SourceGraph([], x.nodes, x.outputs)) for x in (case.step.graph, graph))
        operands = [size(case.region), *branches, Argument(())]
        graph = SourceGraph(
            [], [SourceNode("cases", "higher_order::cond", operands, results)], results
        )
    lines = " and ".join(dict.fromkeys(x for case in cases for x in case.step.guards.values()))
    covered = dims.any_of(*(case.region for case in cases))
    messages = {
        MORE + 1: "a step needs at least one token",
        covered: f"the text is longer than the model was traced for, by what it does at {lines}",
    }
    checks = [
        SourceNode("lengths", "aten::_assert_scalar", [size(condition), Argument(message)], [])
        for condition, message in messages.items()
        if condition != 1
    ]
    return SourceGraph(inputs, [*tape.nodes, *checks, *graph.nodes], graph.outputs)
