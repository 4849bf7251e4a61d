"""One graph for every length, from recordings on each side of the model's questions about them."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Sequence

from ferrule import UnsupportedError
from ferrule.frontend import Argument, Reference, SourceGraph, SourceNode
from ferrule.ir import Dim, dims
from ferrule_pytorch.language.steps import MORE, PAST, Step, StepRecorder
from ferrule_pytorch.recording.comparing import Numbering
from ferrule_pytorch.recording.sizes import Point

_USUAL = {MORE: 2, PAST: 5}
_TRIED = (0, 1, 2, 3, 4, 5, 7, 8, 15, 16, 31, 32, 33, 63, 64)
_MAX_RECORDINGS = 8


def general_step(recorder: StepRecorder, limit: int | None) -> SourceGraph:
    """A step that holds at all the short lengths tried, and checks in each run that it holds.

    A guard is dropped only where a recording on its other side has proved to be the same.
    """
    first = recorder.record(_USUAL)
    steps = [first]
    for more, past in itertools.product(_TRIED, repeat=2):
        at = {MORE: more, PAST: past}
        if (limit and past + more >= limit) or any(_holds(x.region, at) for x in steps):
            continue
        if len(steps) == _MAX_RECORDINGS:
            raise _depends_on_lengths(first, at)
        steps.append(other := recorder.record(at))
        numbering = Numbering(_pins(other, at))
        if numbering.of(first.graph) != numbering.of(other.graph):
            raise _depends_on_lengths(first, at)
    return _checked(first, steps)


def _holds(condition: Dim, at: Point) -> bool:
    return dims.substitute(condition, at) == 1


def _pins(step: Step, at: Point) -> Point:
    """The lengths that a recording's guards leave only one value."""

    def is_pinned(symbol: object, value: int) -> bool:
        forms = dims.equal(symbol, value), 1 - dims.not_equal(symbol, value)
        at_most = dims.less_equal(symbol, 0), 1 - dims.less(0, symbol)
        return any(x in step.guards for x in (*forms, *(at_most if value == 0 else ())))

    return {symbol: value for symbol, value in at.items() if is_pinned(symbol, value)}


def _depends_on_lengths(first: Step, at: Point) -> UnsupportedError:
    lines = [line for guard, line in first.guards.items() if not _holds(guard, at)]
    return UnsupportedError(
        f"the model's Python takes another path for {at[MORE] + 1} tokens after {at[PAST]} than "
        f"for {_USUAL[MORE] + 1} after {_USUAL[PAST]}\n  at {lines[0]}"
    )


def _checked(first: Step, steps: Sequence[Step]) -> SourceGraph:
    """The first graph, which refuses an empty step and lengths that no recording has covered."""
    conditions = {MORE + 1: "a step needs at least one token"}
    if (covered := dims.any_of(*(step.region for step in steps))) != 1:
        lines = " and ".join(dict.fromkeys(first.guards.values()))
        conditions[covered] = f"the model was traced for a shorter text, by what it does at {lines}"
    checks = [
        SourceNode(
            "sizes",
            "aten::_assert_scalar",
            [Argument(Reference(first.tape.size(condition), as_dim=True)), Argument(message)],
            [],
        )
        for condition, message in conditions.items()
        if condition != 1
    ]
    return dataclasses.replace(first.graph, nodes=[*checks, *first.graph.nodes])
