"""Tracing every path that data can take through a model's Python, and joining them in one graph.

Each sequence of answers is traced on its own, so that PyTorch may take them for facts. A trace that
ends at a further question gives its condition. That becomes an `if`, whose branches come from the
two longer sequences. What the model computed before it asked is computed once.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass

from ferrule import ModelError, UnsupportedError
from ferrule.frontend import ReadOptions, SourceGraph, SourceNode
from ferrule_pytorch.exported.execution import ProgramModel
from ferrule_pytorch.exported.graphs import is_random
from ferrule_pytorch.exported.reuse import Computed, reusing
from ferrule_pytorch.tracing.exporting import Exporter, Question
from ferrule_pytorch.tracing.questions import Answers, is_deliberate
from ferrule_pytorch.tracing.tracer import Tracer

_MAX_QUESTIONS = 31
_ADVICE = "Use torch.cond, torch.while_loop or torch.where there"


@dataclass(frozen=True)
class _Path:
    """A trace of a whole call, or of one up to a question, with the paths for true and false."""

    answers: Answers
    tracer: Tracer
    model: ProgramModel
    question: Question | None = None
    sides: tuple[_Path, ...] = ()

    def walk(self) -> Iterator[_Path]:
        """It, and all that continue it."""
        yield self
        for side in self.sides:
            yield from side.walk()


def read_paths(exporter: Exporter, options: ReadOptions) -> ProgramModel:
    """A model that takes the path which its data asks for."""
    root = _Explorer(exporter, options).explore(())
    paths = list(root.walk())
    first, *others = ends = [path for path in paths if path.question is None]
    if root.question and any(x.model.result_form != first.model.result_form for x in others):
        raise _refusal(root.question, "its results differ in structure or type from path to path")
    traces = [path.tracer.cases[0].trace for path in paths]
    for path in ends if root.answers or root.question else ():
        path.tracer.refuse_state_across(traces)
    if root.question is None:
        return root.model
    return dataclasses.replace(first.model, graph=_joined(root, {}), tensor_names={})


class _Explorer:
    def __init__(self, exporter: Exporter, options: ReadOptions) -> None:
        self._exporter, self._options = exporter, options
        self._asked = 0

    def explore(self, answers: Answers) -> _Path:
        """Where the model raises an error on one side, the other side's assertion will do."""
        tracer = Tracer(self._exporter, self._options, answers=answers)
        model = tracer.read()
        reader = tracer.cases[0].trace.reader
        if not isinstance(question := reader.structure, Question):
            return _Path(answers, tracer, model)
        self._asked += 1
        if self._asked > _MAX_QUESTIONS:
            raise _refusal(question, f"that makes more than {_MAX_QUESTIONS + 1} paths")
        sides: list[_Path] = []
        errors: list[ModelError] = []
        for answer in (True, False):
            try:
                sides.append(self.explore((*answers, answer)))
            except ModelError as error:  # the other side may tell better what is unsupported
                errors.append(error)
        failures = [error for error in errors if not is_deliberate(error.__cause__)]
        if failures or not sides:
            raise (failures or errors)[0]
        if errors:
            return sides[0]
        if is_random(reader.program):
            raise _refusal(question, "it has drawn random numbers by then")
        return _Path(answers, tracer, model, question, tuple(sides))


def _joined(path: _Path, outer: Computed) -> SourceGraph:
    suffix = "".join("/then" if answer else "/else" for answer in path.answers)
    graph, computed = reusing(path.model.graph, outer, suffix)
    if path.question is None:
        return graph
    if_true, if_false = (
        dataclasses.replace(_joined(side, computed), inputs=[]) for side in path.sides
    )
    outputs = [f"result {index}{suffix}/either" for index in range(len(if_true.outputs))]
    attributes = {"if_true": if_true, "if_false": if_false}
    node = SourceNode(
        "if", "ferrule::branch", graph.outputs, outputs, attributes, location=path.question.line
    )
    return dataclasses.replace(graph, nodes=[*graph.nodes, node], outputs=outputs)


def _refusal(question: Question, reason: str) -> UnsupportedError:
    place = f" at {question.line}" if question.line else ""
    return UnsupportedError(
        f"the model branches on the values in a tensor{place}, and {reason}. {_ADVICE}"
    )
