"""Rebuilding TensorFlow 1's dataflow control flow into `While` and `If` operations.

There a loop is a frame of Enter, Merge, Switch, NextIteration and Exit nodes, and a branch is what
lies between Switch and Merge nodes. A rebuilt body has no nodes of its own. It names its parameters
and results within the graph around it, and holds whatever those results reach that has not been
computed outside. Switch, Enter and the like stay, as identities. A Merge that fits neither form
stays too, and is reported as unsupported if it is needed.
"""

from __future__ import annotations

import dataclasses
import graphlib
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from ferrule import ModelError
from ferrule.frontend import quoted
from ferrule_tensorflow.operations import Body, Endpoint, Operation

_Guard = frozenset[tuple[Endpoint, int]]
"""The predicates under which a tensor is computed, each with the value that it must have."""


def rebuild_control_flow(
    operations: Mapping[str, Operation],
) -> tuple[dict[str, Operation], set[str]]:
    """The operations with their frames rebuilt, and those that run only in a branch or loop."""
    graph = dict(operations)
    if not any(_kind(operation) == "Merge" for operation in graph.values()):
        return graph, set()
    _rebuild_loops(graph)
    branches = _Branches(graph)
    branches.rebuild()
    return graph, branches.conditional()


def guard_of(operations: Mapping[str, Operation], endpoint: Endpoint) -> _Guard:
    """The branches that must be taken if a tensor is to have a value."""
    graph = dict(operations)
    if not any(_kind(operation) == "Switch" for operation in graph.values()):
        return _Guard()
    _rebuild_loops(graph)
    return _Branches(graph).guard(endpoint)


def _kind(operation: Operation | None) -> str:
    """The op, without the prefix that it has when it passes a reference to a variable."""
    return operation.op.removeprefix("Ref") if operation else ""


def _forward(graph: dict[str, Operation], name: str, source: Endpoint) -> None:
    graph[name] = Operation(name, "Identity", [source])


def _new_name(graph: Mapping[str, Operation], member: str, op: str) -> str:
    name = f"{member.rpartition('/')[0]}/{op}".lstrip("/")
    while name in graph:
        name += "_"
    return name


@dataclass
class _Frame:
    """The nodes of one loop. Each variable is known by the name of its Merge."""

    enters: list[Operation] = field(default_factory=list)
    variables: dict[str, tuple[Endpoint, Endpoint]] = field(default_factory=dict)
    conditions: set[Endpoint] = field(default_factory=set)
    exits: dict[str, str] = field(default_factory=dict)


def _rebuild_loops(graph: dict[str, Operation]) -> None:
    for label, frame in _frames(graph).items():
        if len(frame.conditions) != 1:
            raise ModelError(f"the loop {quoted(label)} has {len(frame.conditions)} conditions")
        merges = list(frame.variables)
        initial, following = zip(*frame.variables.values(), strict=True)
        name = _new_name(graph, merges[0], "While")
        graph[name] = Operation(
            name,
            "While",
            initial,
            [enter.name for enter in frame.enters],
            bodies=[Body(graph, merges, list(frame.conditions)), Body(graph, merges, following)],
        )
        for merge in merges:
            graph[merge] = Operation(merge, "LoopVariable")
        for exit_, merge in frame.exits.items():
            _forward(graph, exit_, Endpoint(name, merges.index(merge)))


def _frames(graph: Mapping[str, Operation]) -> dict[str, _Frame]:
    by_kind: dict[str, list[Operation]] = defaultdict(list)
    for operation in graph.values():
        by_kind[_kind(operation)].append(operation)
    frames: dict[str, _Frame] = defaultdict(_Frame)
    frame_of: dict[str, _Frame] = {}
    for enter in by_kind["Enter"]:
        frame_of[enter.name] = frames[enter.attributes["frame_name"].s.decode()]
        frame_of[enter.name].enters.append(enter)
    for merge in by_kind["Merge"]:
        sources = {_kind(graph.get(item.operation)): item for item in merge.inputs}
        if sources.keys() == {"Enter", "NextIteration"}:
            frame = frame_of[merge.name] = frame_of[sources["Enter"].operation]
            frame.variables[merge.name] = sources["Enter"], sources["NextIteration"]
    merge_of: dict[str, str] = {}
    for switch in by_kind["Switch"]:
        if _ends_a_loop(graph, switch) and switch.inputs[0].operation in frame_of:
            merge_of[switch.name] = switch.inputs[0].operation
            frame_of[merge_of[switch.name]].conditions.add(switch.inputs[1])
    for exit_ in by_kind["Exit"]:
        if (variable := merge_of.get(exit_.inputs[0].operation)) is not None:
            frame_of[variable].exits[exit_.name] = variable
    return {label: frame for label, frame in frames.items() if frame.variables}


def _ends_a_loop(graph: Mapping[str, Operation], switch: Operation) -> bool:
    return _kind(graph.get(switch.inputs[1].operation)) == "LoopCond"


@dataclass(eq=False)
class _Choice:
    """Merges that become one `If`, with the operations outside it that their branches read."""

    predicate: Endpoint
    merges: list[Operation]
    outside: list[str] = field(default_factory=list)


class _Branches:
    """The guards of a graph whose loops are rebuilt, so that it has no cycles."""

    def __init__(self, graph: dict[str, Operation]) -> None:
        self._graph = graph
        self._guards: dict[str, _Guard] = defaultdict(frozenset)
        self._predicates: dict[str, Endpoint] = {}
        self._looped: set[str] = set()
        for operation in _in_order(graph):
            self._visit(operation)

    def conditional(self) -> set[str]:
        """The operations that do not run exactly once, and the switches that lead to them."""
        switches = (name for name, item in self._graph.items() if _kind(item) == "Switch")
        return self._looped.union(switches, filter(self._guards.get, self._guards))

    def rebuild(self) -> None:
        """Put an `If` behind each group of merges whose branches have operations in common."""
        owners: dict[tuple[str, Endpoint], str] = {}
        choices: dict[str, _Choice] = {}
        for name, predicate in self._predicates.items():
            choice = choices[name] = _Choice(predicate, [self._graph[name]])
            for other in self._claim(name, choice, owners):
                if (absorbed := choices[other]) is not choice:
                    choice.merges += absorbed.merges
                    choice.outside += absorbed.outside
                    choices.update((merge.name, choice) for merge in absorbed.merges)
        for choice in dict.fromkeys(choices.values()):
            self._replace(choice)

    def _visit(self, operation: Operation) -> None:
        guards = [self.guard(endpoint) for endpoint in operation.inputs]
        guard = _Guard().union(*guards, *(self._guards[name] for name in operation.controls))
        if _kind(operation) == "Merge" and len(guards) == 1:
            self._graph[operation.name] = dataclasses.replace(operation, op="Identity")
        elif _kind(operation) == "Merge" and len(guards) == 2:
            opposed = [
                predicate for predicate, side in guards[0] if (predicate, 1 - side) in guards[1]
            ]
            if len(opposed) == 1:
                self._predicates[operation.name] = opposed[0]
                guard -= {(opposed[0], 0), (opposed[0], 1)}
        self._guards[operation.name] = guard
        if operation.op == "LoopVariable" or not self._looped.isdisjoint(operation.predecessors()):
            self._looped.add(operation.name)

    def guard(self, endpoint: Endpoint) -> _Guard:
        """That of one tensor."""
        guard, producer = self._guards[endpoint.operation], self._graph.get(endpoint.operation)
        if producer is None or _kind(producer) != "Switch" or _ends_a_loop(self._graph, producer):
            return guard
        predicate = producer.inputs[1]
        while _kind(self._graph.get(predicate.operation)) == "Identity":
            predicate = self._graph[predicate.operation].inputs[0]
        return guard | {(predicate, endpoint.port)}

    def _claim(
        self, merge: str, choice: _Choice, owners: dict[tuple[str, Endpoint], str]
    ) -> list[str]:
        """Walk up a merge's branches, and return the merges that got to a part of them first."""
        sides = {(choice.predicate, 0), (choice.predicate, 1)}
        met, waiting = [], self._graph[merge].predecessors()
        while waiting:
            name = waiting.pop()
            if sides.isdisjoint(self._guards[name]):
                choice.outside.append(name)
            elif (name, choice.predicate) in owners:
                met.append(owners[name, choice.predicate])
            else:
                owners[name, choice.predicate] = merge
                waiting += self._graph[name].predecessors()
        return met

    def _replace(self, choice: _Choice) -> None:
        name = _new_name(self._graph, choice.merges[0].name, "If")
        bodies = [self._branch(choice.merges, (choice.predicate, side)) for side in (1, 0)]
        self._graph[name] = Operation(name, "If", [choice.predicate], choice.outside, bodies=bodies)
        for port, merge in enumerate(choice.merges):
            _forward(self._graph, merge.name, Endpoint(name, port))

    def _branch(self, merges: Sequence[Operation], side: tuple[Endpoint, int]) -> Body:
        results = [item for merge in merges for item in merge.inputs if side in self.guard(item)]
        effects = [
            name for merge in merges for name in merge.controls if side in self._guards[name]
        ]
        return Body(self._graph, [], results, effects)


def _in_order(graph: Mapping[str, Operation]) -> Iterable[Operation]:
    sorter = graphlib.TopologicalSorter({name: item.predecessors() for name, item in graph.items()})
    try:
        return [graph[name] for name in sorter.static_order() if name in graph]
    except graphlib.CycleError as error:
        raise ModelError(
            f"the graph has a cycle that is no loop, at node {quoted(error.args[1][0])}"
        ) from None
