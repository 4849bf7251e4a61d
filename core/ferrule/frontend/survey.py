"""What can be told of a source without converting it: its outputs, and what has no converter."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence

from ferrule.errors import InputError, UnsupportedError, printable, quoted
from ferrule.frontend import discovery
from ferrule.frontend.converters import ConverterMap
from ferrule.frontend.schedule import Scheduler
from ferrule.frontend.source import SourceGraph, SourceModel, SourceNode


def chosen_outputs(
    model: SourceModel, wanted: Sequence[str] | None, option: str = "outputs"
) -> dict[str, str]:
    """The tensor behind each `wanted` name of an output or a tensor; by default, each output."""
    graph = model.graph
    outputs = dict(zip(model.output_names or graph.outputs, graph.outputs, strict=True))
    if wanted is None:
        return outputs
    names = {name for node in graph.nodes for name in node.outputs}.union(
        graph.inputs, graph.constants
    )
    for output in wanted:
        if output not in names and output not in outputs:
            raise InputError(
                f"`{option}` has {quoted(output)}, but the model has no tensor of that name"
            )
    return {name: outputs.get(name, name) for name in wanted}


def unsupported_operators(
    graph: SourceGraph, converters: ConverterMap, schedule: Scheduler
) -> dict[str, list[SourceNode]]:
    """The needed nodes, at any depth, that nothing converts, by operator."""
    find = functools.cache(converters.find)
    nodes = (
        node
        for node in _all_nodes(graph, schedule)
        if node.body is None and find(node.op_type, node.version) is None
    )
    return by_operator(nodes, converters)


def by_operator(
    nodes: Iterable[SourceNode], converters: ConverterMap
) -> dict[str, list[SourceNode]]:
    """Unsupported nodes by operator, with its version if other versions have a converter."""
    groups: dict[str, list[SourceNode]] = {}
    for node in nodes:
        other_versions = converters.find(node.op_type) is not None
        label = printable(node.op_type) + (f" v{node.version}" if other_versions else "")
        groups.setdefault(label, []).append(node)
    return groups


def refusal(
    operators: Mapping[str, Sequence[SourceNode]], model: str, plugin: str
) -> UnsupportedError:
    """The error that lists unsupported operators, and broken plugins that might have them."""
    width, count = max(map(len, operators)), len(operators)
    lines = [f"{model} uses {count} operator{'s' * (count > 1)} that {plugin} cannot convert:"]
    for label, (first, *others) in operators.items():
        where = f"{len(others) + 1} nodes, first" if others else "1 node, "
        lines.append(f"  {label:{width}}  {where} {printable(first.name)}")
    lines += discovery.installed_plugins().failures
    return UnsupportedError("\n".join([*lines, "To add one, see docs/writing-a-frontend.md."]))


def _all_nodes(graph: SourceGraph, schedule: Scheduler) -> Iterator[SourceNode]:
    graphs, seen = [graph], {graph}
    for current in graphs:
        for node in schedule(current).nodes:
            yield node
            for inner in (*node.subgraphs(), node.body):
                if inner is not None and inner not in seen:
                    seen.add(inner)
                    graphs.append(inner)
