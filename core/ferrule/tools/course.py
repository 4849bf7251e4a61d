"""Finding the step of a session at which a fault enters.

Each step is judged alone, from the state that Ferrule had before it, so that an earlier error
cannot show in it. The first that is wrong is then diagnosed as a call of a model without state.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ferrule.ir import Graph
from ferrule.runtime.options import Options
from ferrule.tools.diagnosis import Case, diagnose, random_nodes
from ferrule.tools.finding import Finding
from ferrule.tools.oracles import Call, Oracle, References, without_state
from ferrule.tools.subject import Progress
from ferrule.tools.tolerance import Tolerance

_SESSION = (
    "The same step gives other results when its state is fed by hand, so the session is at fault."
)
_DRIFT = (
    "Each step is within the tolerance when both start it from the same state, "
    "so small errors add up from step to step."
)
_MAY_BE_EARLIER = "Their states cannot be made the same, so the error may have built up earlier."


def find_fault(
    graph: Graph,
    options: Options,
    calls: Sequence[Call],
    oracle: Oracle,
    tolerance: Tolerance,
    progress: Progress,
) -> Finding | None:
    """The cause of a mismatch, or `None` if that is only rounding, as for `diagnose`."""
    bare, is_rounding = without_state(graph), False

    def case_of(judge: Oracle, index: int) -> Case:
        expected = {name: x for name, x in judge.alone(index).items() if name in graph.outputs}
        parts = judge.reading(index), options, calls[index].feeds, expected, tolerance, progress
        return Case(bare, *parts, graph_is_right=isinstance(judge, References))

    def explained(finding: Finding, judge: Oracle, index: int) -> Finding:
        """A wrong next value that the oracle hides shows only in a later step."""
        if finding.cause == "converter" and index and not judge.takes_state:
            for earlier in range(index) if judge.reading(0) else ():
                if (found := case_of(judge, earlier).find_converter()) and found.node:
                    return replace(found, step=earlier + 1)
            finding = replace(finding, explanation=f"{finding.explanation} {_MAY_BE_EARLIER}")
        return replace(finding, step=index + 1) if graph.state else finding

    shows_all = graph.outputs.keys() <= oracle.expected[0].keys()
    judges = [oracle] if shows_all else [References(graph, calls), oracle]
    for index, call in enumerate(calls):
        for judge in judges:
            case = case_of(judge, index)
            if case.agree(call.results, case.expected):
                continue
            is_repeatable = graph.state and not random_nodes(graph)
            if is_repeatable and not case.agree(call.results, case.run_as_asked(bare)):
                return Finding("session", _SESSION, step=index + 1)
            if finding := diagnose(case):
                return explained(finding, judge, index)
            is_rounding = True
    return None if is_rounding else Finding("drift", _DRIFT)
