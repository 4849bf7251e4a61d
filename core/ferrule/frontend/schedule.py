"""Which source nodes some outputs need, and an order to convert them in."""

from __future__ import annotations

import heapq
from collections.abc import Sequence

from ferrule.errors import ModelError, UnsupportedError, quoted
from ferrule.frontend.source import SourceGraph, SourceNode
from ferrule.frozen import frozen
from ferrule.limits import MAX_SOURCE_NESTING


@frozen
class Schedule:
    """The needed nodes, producers first, and the names that they read but none of them writes."""

    nodes: list[SourceNode]
    free: list[str]


class Scheduler:
    """Schedules graphs, each once however often it is imported."""

    def __init__(self) -> None:
        self._schedules: dict[SourceGraph, Schedule] = {}
        self._depth = 0

    def __call__(self, graph: SourceGraph) -> Schedule:
        """The schedule for a graph's outputs. It keeps to the source's order where it can."""
        if graph not in self._schedules:
            if self._depth > MAX_SOURCE_NESTING:
                raise UnsupportedError(f"subgraphs are nested more than {MAX_SOURCE_NESTING} deep")
            self._depth += 1
            try:
                self._schedules[graph] = self._schedule(graph)
            finally:
                self._depth -= 1
        return self._schedules[graph]

    def captured(self, graph: SourceGraph) -> list[str]:
        """The tensors that a graph's outputs need from around it."""
        free, inputs = self(graph).free, set(graph.inputs)
        return [name for name in free if name not in inputs and name not in graph.constants]

    def reads(self, node: SourceNode) -> list[str]:
        """The tensors that a node reads, itself or through its subgraphs."""
        names = node.reads()
        for graph in node.subgraphs():
            names += self.captured(graph)
        return names

    def _schedule(self, graph: SourceGraph) -> Schedule:
        producers = _producers(graph)
        needs: dict[int, set[int]] = {}
        free: dict[str, None] = {}

        def sources(names: Sequence[str]) -> set[int]:
            free.update(dict.fromkeys(name for name in names if name not in producers))
            return {producers[name] for name in names if name in producers}

        assertions = [index for index, node in enumerate(graph.nodes) if not node.outputs]
        waiting = [*assertions, *sources(graph.outputs)]
        while waiting:
            if (index := waiting.pop()) not in needs:
                needs[index] = sources(self.reads(graph.nodes[index]))
                waiting += needs[index]
        return Schedule(_in_order(graph.nodes, needs), list(free))


def needed_nodes(graph: SourceGraph) -> list[SourceNode]:
    """The nodes that a graph's outputs need, producers first."""
    return Scheduler()(graph).nodes


def captured_names(graph: SourceGraph) -> list[str]:
    """The tensors that a graph's outputs need from the graphs around it."""
    return Scheduler().captured(graph)


def _producers(graph: SourceGraph) -> dict[str, int]:
    producers: dict[str, int] = {}
    inputs = set(graph.inputs)
    for index, node in enumerate(graph.nodes):
        for name in filter(None, node.outputs):
            if name in producers or name in inputs or name in graph.constants:
                raise ModelError(f"{node.origin} writes {quoted(name)}, which is already defined")
            producers[name] = index
    return producers


def _in_order(nodes: Sequence[SourceNode], needs: dict[int, set[int]]) -> list[SourceNode]:
    followers: dict[int, list[int]] = {index: [] for index in needs}
    for index, earlier in needs.items():
        for other in earlier:
            followers[other].append(index)
    ready = sorted(index for index, earlier in needs.items() if not earlier)
    ordered = []
    while ready:
        index = heapq.heappop(ready)
        ordered.append(nodes[index])
        for follower in followers[index]:
            needs[follower].remove(index)
            if not needs[follower]:
                heapq.heappush(ready, follower)
    if stuck := [index for index, earlier in needs.items() if earlier]:
        raise ModelError(f"the graph has a cycle, at or before {nodes[min(stuck)].origin}")
    return ordered
