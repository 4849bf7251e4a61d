"""A model whose first call finds its state in another form than the others do, such as `None`."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence

import numpy as np
import sympy
import torch

from ferrule import FerruleError, UnsupportedError
from ferrule.frontend import ReadOptions, SourceGraph, SourceNode
from ferrule.ir import Array
from ferrule_pytorch.exported.execution import ProgramModel
from ferrule_pytorch.exported.terms import Terms
from ferrule_pytorch.interop.tensors import to_array
from ferrule_pytorch.shapes.assumptions import assertion_nodes
from ferrule_pytorch.shapes.input_sizes import sizes_of
from ferrule_pytorch.tracing.carrier import Carrier
from ferrule_pytorch.tracing.cases import Case
from ferrule_pytorch.tracing.exporting import Exporter
from ferrule_pytorch.tracing.forms import Slot
from ferrule_pytorch.tracing.tracer import Tracer

_STARTED = "<started>"


def with_a_first_call(exporter: Exporter, options: ReadOptions) -> tuple[ProgramModel, list[Array]]:
    """The model, and the first values of its last inputs.

    It chooses between two traces by one more state. But if the first call is proved to do what a
    later one would do with empty caches, one trace serves, and they can be appended to in place.
    """
    opening = Tracer(exporter, options, is_first=True)
    first = opening.read()
    others = Tracer(exporter, options, left_by_the_first=list(dict.fromkeys(opening.left_behind)))
    later = others.read()
    if first.result_form != later.result_form:
        raise UnsupportedError(
            "its first call returns results of another structure, type or rank than later calls"
        )
    if (
        (emptied := _emptied(exporter))
        and (values := emptied.carrier.first_values())
        and others.covers(values)
        and _starts_alike(opening.cases, emptied, options)
    ):
        return _checking(later, opening.cases[0], values), list(values.values())
    inputs = [*later.graph.inputs, _STARTED]
    outputs = [f"result {index}" for index in range(len(later.graph.outputs) + 1)]
    attributes = {"first": first.graph, "later": later.graph}
    node = SourceNode("state", "ferrule::first_call", [_STARTED, *inputs[:-1]], outputs, attributes)
    unread = [to_array(_blank(slot)) for slot in exporter.carrier.slots]
    model = dataclasses.replace(later, graph=SourceGraph(inputs, [node], outputs))
    return model, [*unread, np.array(False)]


def _blank(slot: Slot) -> torch.Tensor:
    return torch.zeros([x if isinstance(x, int) else 0 for x in slot.shape], dtype=slot.dtype)


def _emptied(exporter: Exporter) -> Exporter | None:
    """One whose first call finds empty caches in the cells that are not yet in form, if it can."""
    carrier, start = exporter.carrier, []
    for form, contents in zip(carrier.forms, carrier.at_first, strict=True):
        if form.match(contents) is not None:
            start.append(form.cell.get())
        elif all(sum(not isinstance(size, int) for size in x.shape) == 1 for x in form.slots):
            start.append(form.filled(map(_blank, form.slots)))
        else:
            return None
    return Exporter(exporter.model, exporter.example, Carrier(exporter.model, carrier.forms, start))


def _starts_alike(cases: Sequence[Case], emptied: Exporter, options: ReadOptions) -> bool:
    """Whether the first call's one trace is that of a call with empty caches, at the same sizes."""
    terms, other = Terms(), Tracer(emptied, options, is_first=True)

    def computed(case: Case) -> object:
        trace = case.trace
        found = terms.of(trace.reader.program, trace.sizes.restated)
        return case.regions, trace.reader.structure, found.results, found.assertions

    if len(cases) > 1:
        return False
    try:
        other.read()
    except FerruleError:
        return False
    return list(map(computed, cases)) == list(map(computed, other.cases))


def _checking(model: ProgramModel, first: Case, values: Mapping[str, Array]) -> ProgramModel:
    """The model, held to the first call's sizes while its state has the shapes of `values`."""
    has_started = sympy.Or(*(sympy.Ne(x.variable, size) for x, size in sizes_of(values).items()))
    nodes = assertion_nodes(first.assumptions(unless=has_started), first.trace.sizes)
    graph = dataclasses.replace(model.graph, nodes=[*nodes, *model.graph.nodes])
    return dataclasses.replace(model, graph=graph)
