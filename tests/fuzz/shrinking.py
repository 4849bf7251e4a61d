"""Smaller versions of a case, from which the campaign keeps those that still fail."""

import contextlib
import dataclasses

import numpy as np

from ferrule.errors import FerruleError
from ferrule.ir import UNKNOWN, Builder, TensorType, evaluate
from ferrule.ir.copying import copy_graph
from ferrule.passes import remove_dead_code


def smaller_cases(case):
    """With one feed, one output, fixed sizes, or a node cut out, the boldest first."""
    if len(case.feeds) > 1:
        yield from (dataclasses.replace(case, feeds=[feed]) for feed in case.feeds)
        return
    count, size = len(_tensors(case.graph)), _size(case)
    edits = [(_only_output, range(len(case.graph.outputs))), (_end_at, range(count)), (_pin, [0])]
    edits += [(_start_at, reversed(range(count))), (_bypass, range(count))]
    for edit, places in edits:
        for place in places:
            with contextlib.suppress(FerruleError):
                graph, feed = edit(copy_graph(case.graph), dict(case.feeds[0]), place)
                if _size(candidate := _tidied(case, graph, feed)) < size:
                    yield candidate


def _size(case):
    body = case.graph.body
    return len(list(body.walk())), len(body.results), len(body.binds), len(body.parameters)


def _tensors(graph):
    return [x for node in graph.body for x in node.outputs if isinstance(x.type, TensorType)]


def _returning(graph, value):
    graph.output_names, graph.body.results = ["y"], [value]
    return graph


def _only_output(graph, feed, place):
    return _returning(graph, graph.body.results[place]), feed


def _end_at(graph, feed, place):
    return _returning(graph, _tensor_at(graph, place)), feed


def _tensor_at(graph, place):
    tensors = _tensors(graph)
    return tensors[place % len(tensors)] if tensors else graph.body.results[0]


def _pin(graph, feed, _place):
    return copy_graph(graph, [TensorType(x.dtype, x.shape) for x in feed.values()]), feed


def _start_at(graph, feed, place):
    """The tensor becomes an input, which is fed its reference value."""
    probe = copy_graph(graph)
    remove_dead_code(_returning(probe, _tensor_at(probe, place)))
    value, name = _tensor_at(graph, place), f"cut{len(list(graph.body.walk()))}"
    shape = [
        size if isinstance(size, int) or size in graph.body.binds else UNKNOWN
        for size in value.shape
    ]
    value.replace_with(Builder(graph).input(name, value.type.with_shape(shape)))
    return graph, feed | {name: np.array(evaluate(probe, feed)["y"], order="C")}


def _bypass(graph, feed, place):
    value = _tensor_at(graph, place)
    operands = value.producer.inputs if value.producer else ()
    value.replace_with(next((x for x in operands if x.type == value.type), value))
    return graph, feed


def _tidied(case, graph, feed):
    remove_dead_code(graph)
    if not graph.body.binds:
        graph.body.parameters = [x for x in graph.body.parameters if x.users]
    graph = copy_graph(graph)
    return dataclasses.replace(
        case, graph=graph, feeds=[{name: feed[name] for name in graph.inputs}]
    )
