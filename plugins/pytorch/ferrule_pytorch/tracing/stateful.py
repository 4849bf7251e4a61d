"""Reading a module or function that keeps state.

The cells that may hold state become inputs and outputs. What is left is traced like any other
model, and so must be proved to keep nothing more.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence

from ferrule import FerruleError, UnsupportedError
from ferrule.frontend import (
    KeptStateError,
    ReadOptions,
    quoted,
    with_state,
)
from ferrule.ir import Array, State
from ferrule_pytorch.exported.execution import ProgramModel
from ferrule_pytorch.tracing.carrier import Carrier, changing_form
from ferrule_pytorch.tracing.exporting import Exporter
from ferrule_pytorch.tracing.first_call import with_a_first_call
from ferrule_pytorch.tracing.forms import Form
from ferrule_pytorch.tracing.refining import Sketch
from ferrule_pytorch.tracing.survey import Survey, survey
from ferrule_pytorch.tracing.tracer import Tracer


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
    model, values = _from_the_start(exporter, options, sketch)
    carrier = exporter.carrier
    carrier.sharing.check()
    return _offered(dataclasses.replace(model, borrowing=carrier.keeping_elements), carrier, values)


def _from_the_start(
    exporter: Exporter, options: ReadOptions, sketch: Sketch
) -> tuple[ProgramModel, list[Array]]:
    """The model, and the first values of its last inputs."""
    values = exporter.carrier.first_values()
    if values is not None and sketch.may_start_from(values):
        model = (tracer := Tracer(exporter, options)).read()
        if tracer.covers(values):
            return model, list(values.values())
    return with_a_first_call(exporter, options)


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
        f"{reason}Keep the state in tensors, and use torch.where in place of a branch on it; or "
        "take it as an input and return its new value"
    )
