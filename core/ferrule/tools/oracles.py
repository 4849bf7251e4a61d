"""What `verify` compares a session with: the source, the ops' references or saved outputs."""

from __future__ import annotations

import abc
import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

from ferrule.errors import InputError, ModelError, quoted
from ferrule.frontend.plugin import Shapes
from ferrule.frontend.reading import Reading
from ferrule.frozen import frozen
from ferrule.ir import Array, Graph, State
from ferrule.ir.copying import copy_graph
from ferrule.runtime.calling import call_outputs
from ferrule.runtime.model import Model
from ferrule.runtime.session import watched_step
from ferrule.tools.effects import call_source, run_source
from ferrule.tools.finding import Finding
from ferrule.tools.replay import run_references
from ferrule.tools.series import Series, naming_step

Results: TypeAlias = Mapping[str, Any]
"""By output name. The state's next values are among them, if they can be seen."""


@frozen
class Call:
    """One step of Ferrule's session, with the state that it started from."""

    inputs: Mapping[str, Any]
    before: Mapping[str, Array]
    results: Results

    @property
    def feeds(self) -> dict[str, Any]:
        """What a graph `without_state` takes to make the same call."""
        return {**self.inputs, **self.before}


def calls_of(model: Model, state: Sequence[State], series: Series) -> Iterator[Call]:
    """The steps of a new session."""
    session = model.session()
    for index, inputs in enumerate(series):
        with naming_step(series, index):
            outputs, before = watched_step(session, inputs)
        after = session.state
        yield Call(inputs, before, outputs | {item.output: after[item.input] for item in state})


def without_state(graph: Graph) -> Graph:
    """A graph whose caller feeds the state by hand."""
    if graph.state:
        graph = copy_graph(graph)
        graph.state, graph.signature = [], None
    return graph


class Oracle(abc.ABC):
    """Says what the results of Ferrule's `calls` should have been.

    Attributes:
        name: What a report calls it.
        expected: Its results for each, going on from its own state and not from Ferrule's.
        finding: Anything that it did, in giving those, that Ferrule does not do.
        takes_state: Whether all of its state can be set.
    """

    name: str
    expected: Sequence[Results]
    finding: Finding | None = None
    takes_state = True

    def alone(self, index: int) -> Results:
        """Its results for one call, from Ferrule's state as far as it can take that."""
        return self.expected[index]

    def reading(self, index: int) -> Reading | None:  # noqa: ARG002
        """The source, if it is one, as a function of one call's `feeds`."""
        return None


class References(Oracle):
    """The NumPy references of a graph's ops."""

    name = "its NumPy references"

    def __init__(self, graph: Graph, calls: Sequence[Call]) -> None:
        self._graph, self._calls = graph, calls
        self.expected = _by_hand(lambda feeds: run_references(graph, feeds), graph.state, calls)

    def alone(self, index: int) -> Results:
        return run_references(self._graph, self._calls[index].feeds) if index else self.expected[0]


class SavedOutputs(Oracle):
    """Outputs from some other run."""

    name = "the saved outputs"

    def __init__(self, graph: Graph, saved: Sequence[Results]) -> None:
        self.expected, self.takes_state, names = saved, not graph.state, call_outputs(graph)
        for outputs in saved:
            unknown = [name for name in outputs if name not in names]
            missing = [name for name in names if name not in outputs]
            if unknown or missing:
                problem = f"have {quoted(unknown[0])}" if unknown else f"lack {quoted(missing[0])}"
                known = ", ".join(map(quoted, names))
                raise InputError(f"the saved outputs {problem}, but the model gives {known}")


class Framework(Oracle):
    """The source in its own framework. It keeps its own state, and is fed the rest by hand."""

    def __init__(self, reading: Reading, graph: Graph, calls: Sequence[Call]) -> None:
        self.name, self._calls = f"the {reading.frontend.name} source", calls
        own = {item.input for item in reading.model.state}
        self.takes_state = not own
        self._fed = [item for item in reading.state if item.input not in own]
        fed_back, options = [item.output for item in self._fed], reading.options
        if missing := [name for name in fed_back if name not in reading.outputs]:
            options = dataclasses.replace(options, outputs=[*reading.outputs, *missing])
        self._source = _Resumed(
            reading.source, reading.frontend, reading.distribution, reading.model, options
        )

        def run(feeds: Mapping[str, Any]) -> Results:
            results, write = call_source(self._source, feeds)
            self.finding = self.finding or write
            if missing := [n for n in (*call_outputs(graph), *fed_back) if n not in results]:
                raise ModelError(f"the source's framework gives no output {quoted(missing[0])}")
            return results

        with self._source.borrowing():
            self.expected = _by_hand(run, self._fed, calls)

    def alone(self, index: int) -> Results:
        if index and self._fed:
            return run_source(self.reading(index), self._calls[index].feeds)[0]
        return self.expected[index]

    def reading(self, index: int) -> Reading:
        earlier = [] if self.takes_state else [call.feeds for call in self._calls[:index]]
        return dataclasses.replace(self._source, earlier=earlier)


@frozen
class _Resumed(Reading):
    """A source that has made some `earlier` calls. It ignores feeds for the state that it keeps."""

    earlier: Series = ()

    def convert(self, outputs: Sequence[str] | None = None, shapes: Shapes | None = None) -> Graph:
        return without_state(super().convert(outputs, shapes))

    @contextlib.contextmanager
    def borrowing(self) -> Iterator[None]:
        with super().borrowing():
            for feeds in self.earlier:
                call_source(self, feeds)
            yield

    def run(
        self, inputs: Mapping[str, Any], outputs: Sequence[str] | None = None
    ) -> dict[str, Any]:
        own = {item.input for item in self.model.state}
        return super().run({name: x for name, x in inputs.items() if name not in own}, outputs)


def _by_hand(
    run: Callable[[Mapping[str, Any]], Results], state: Sequence[State], calls: Sequence[Call]
) -> list[Results]:
    """The results for each call's inputs, with this state carried from the first's."""
    held, results = {item.input: calls[0].before[item.input] for item in state}, []
    for call in calls:
        results.append(run({**call.inputs, **held}))
        held = {item.input: results[-1][item.output] for item in state}
    return results
