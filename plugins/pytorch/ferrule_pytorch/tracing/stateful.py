"""Reading a module or function that keeps state.

The cells that may hold state become inputs and outputs. What is left is traced like any other
model, and so must be proved to keep nothing more. If the cells start in another form than later
calls find them in, as when they start as `None`, the first call gets a trace of its own.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence

import numpy as np
import torch

from ferrule import FerruleError, UnsupportedError
from ferrule.frontend import (
    KeptStateError,
    ReadOptions,
    SourceGraph,
    SourceNode,
    quoted,
    with_state,
)
from ferrule.ir import Array, State
from ferrule_pytorch.exported.execution import ProgramModel
from ferrule_pytorch.interop.tensors import element_type, to_array
from ferrule_pytorch.tracing.carrier import Carrier, changing_form
from ferrule_pytorch.tracing.exporting import Exporter
from ferrule_pytorch.tracing.forms import Form
from ferrule_pytorch.tracing.refining import Sketch
from ferrule_pytorch.tracing.survey import Survey, survey
from ferrule_pytorch.tracing.tracer import Tracer

_STARTED = "<started>"


def read_with_state(
    exporter: Exporter, options: ReadOptions, refusal: KeptStateError
) -> ProgramModel:
    """Carry as little as will do for a model that has met this `refusal`."""
    try:
        found = Tracer(exporter, options).at_the_example(
            lambda inputs, free: survey(exporter, options.converters, inputs, free)
        )
    except FerruleError as error:
        raise _cannot_carry(refusal, error, ()) from error
    failure: FerruleError = refusal
    for forms, prunes in _attempts(found):
        try:
            return _read(exporter, options, forms, prunes)
        except FerruleError as error:
            failure = error
    raise _cannot_carry(refusal, failure, found.formless) from failure


def _attempts(found: Survey) -> Iterator[tuple[Sequence[Form], bool]]:
    """What may be state, and whether to leave out what no result seems to need.

    What settles is most often a memo, and else a flag, or something taken from the first input.
    """
    flags = [form for form in found.settling if not form.slots]
    if found.varying:
        yield found.varying, True
    if flags and len(flags) < len(found.settling):
        yield [*found.varying, *flags], True
    if found.varying or found.settling:
        yield [*found.varying, *found.settling], False


def _read(
    plain: Exporter, options: ReadOptions, forms: Sequence[Form], prunes: bool
) -> ProgramModel:
    def exporter_of(forms: Sequence[Form]) -> Exporter:
        return Exporter(plain.model, plain.example, Carrier(plain.model, forms))

    while True:
        sketch = Sketch(forms, Tracer(exporter_of(forms), options).sketch())
        if not sketch.refines_sizes():
            break
        forms = sketch.refined()
    exporter = exporter_of(sketch.needed() if prunes else forms)
    carrier = exporter.carrier
    if (values := _first_values(carrier, sketch)) is not None:
        model = Tracer(exporter, options).read()
    else:
        model = _with_a_first_call(exporter, options)
        values = [_placeholder(x.shape, x.dtype) for x in carrier.slots] + [np.array(False)]
    carrier.sharing.check()
    return _offered(dataclasses.replace(model, borrowing=carrier.keeping_elements), carrier, values)


def _first_values(carrier: Carrier, sketch: Sketch) -> list[Array] | None:
    """What the slots hold now, unless the cells are not yet as later calls find them."""
    values: dict[str, Array] = {}
    for form, contents in zip(carrier.forms, carrier.at_first, strict=True):
        if (leaves := form.match(contents)) is None:
            return None
        for slot, leaf in zip(form.slots, leaves, strict=True):
            values[slot.name] = to_array(slot.tensor(leaf))
    fits = sketch.may_start_at({name: value.shape for name, value in values.items()})
    return list(values.values()) if fits else None


def _placeholder(shape: Sequence[object], dtype: torch.dtype) -> Array:
    return np.zeros([size if isinstance(size, int) else 0 for size in shape], element_type(dtype))


def _with_a_first_call(exporter: Exporter, options: ReadOptions) -> ProgramModel:
    """A model that chooses between two traces by one more state, which comes last."""
    opening = Tracer(exporter, options, is_first=True)
    first = opening.read()
    left = list(dict.fromkeys(opening.left_behind))
    later = Tracer(exporter, options, left_by_the_first=left).read()
    if first.result_form != later.result_form:
        raise UnsupportedError(
            "its first call returns results of another structure, type or rank than later calls"
        )
    inputs = [*later.graph.inputs, _STARTED]
    outputs = [f"result {index}" for index in range(len(later.graph.outputs) + 1)]
    attributes = {"first": first.graph, "later": later.graph}
    node = SourceNode("state", "ferrule::first_call", [_STARTED, *inputs[:-1]], outputs, attributes)
    return dataclasses.replace(later, graph=SourceGraph(inputs, [node], outputs))


def _offered(model: ProgramModel, carrier: Carrier, values: Sequence[Array]) -> ProgramModel:
    """The model with its last inputs and outputs declared as state that starts with `values`."""
    graph = model.graph
    inputs, outputs = len(graph.inputs) - len(values), len(graph.outputs) - len(values)
    state = list(map(State, graph.inputs[inputs:], graph.outputs[outputs:], values))
    graph = dataclasses.replace(
        graph, inputs=graph.inputs[:inputs], outputs=graph.outputs[:outputs]
    )
    declared = {name: model.inputs[name] for name in graph.inputs}
    model = dataclasses.replace(model, graph=graph, inputs=declared)
    return with_state(model, state, carrier.shapes())


def _cannot_carry(
    refusal: KeptStateError, failure: FerruleError, formless: Sequence[str]
) -> UnsupportedError:
    paths, reason = refusal.paths, f"{failure}\n"
    if isinstance(failure, KeptStateError):
        paths = failure.paths
        found = [x for x in formless if any(f"{path}.".startswith(f"{x}.") for path in paths)]
        reason = (
            f"{changing_form(found[0])}.\n"
            if found
            else "it is not a tensor, int or float that can be replaced where the model keeps it.\n"
        )
    return UnsupportedError(
        f"the model keeps state in {', '.join(map(quoted, paths))}, which Ferrule cannot carry: "
        f"{reason}Keep the state in tensors that no Python branch reads, or take it as an input "
        "and return its new value"
    )
