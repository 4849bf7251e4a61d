"""Modules and graphs in a process that has OneFlow."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from ferrule.frontend import ReadOptions, SourceInput, SourceModel, input_types
from ferrule.ir import Array, Shape, Signature, TensorType
from ferrule_oneflow.jobs import with_means
from ferrule_oneflow.live.freeing import trace_freely
from ferrule_oneflow.live.tensors import TensorTrees, dtype_of
from ferrule_oneflow.live.tracing import Tracer


@dataclass(frozen=True)
class LiveModel(SourceModel):
    """A model that can still be run in OneFlow."""

    tracer: Tracer = field(kw_only=True)

    def run(self, inputs: Mapping[str, Array], wanted: Sequence[str] | None) -> dict[str, Array]:
        """Those of the outputs that are wanted. OneFlow shows no tensor in between."""
        if not inputs.keys() >= self.inputs.keys():
            return {}
        results = self.tracer.run([inputs[name] for name in self.inputs])
        pairs = zip(self.output_names or (), results, strict=True)
        return {name: result for name, result in pairs if wanted is None or name in wanted}


def read_live(source: object, options: ReadOptions) -> LiveModel:
    """Trace a module or a graph at the sizes that `shapes` asks for."""
    tracer, trees = Tracer(source, options.example), TensorTrees()
    shapes = _requested_shapes(tracer, options)
    fixed = [tuple(size for size in shape if isinstance(size, int)) for shape in shapes]
    if fixed == shapes:
        trace = tracer.trace(fixed)
        job = with_means(trace.job)
        if trace.needs_rehearsal:
            tracer.rehearse(fixed, fixed)
    else:
        trace = trace_freely(tracer, shapes, options.converters)
        job = trace.job
    if tracer.in_training():
        warnings.warn(
            "the model is in training mode; Ferrule compiles it as in eval mode, without dropout "
            "and with running statistics. Call .eval() on it to silence this warning",
            stacklevel=2,
        )
    parameters, names = trees.named_parameters(tracer.example.parameters)
    results, output_names = trees.named_results(trace.results)
    signature = Signature(parameters, results, "oneflow")
    return LiveModel(
        *job.graph(names), output_names=output_names, signature=signature, tracer=tracer
    )


def _requested_shapes(tracer: Tracer, options: ReadOptions) -> list[Shape]:
    given = {
        name: SourceInput(TensorType(dtype_of(tensor), tuple(tensor.shape)))
        for name, tensor in tracer.example.tensors.items()
    }
    types = input_types(given, options.shapes, list(given)).values()
    return [type_.shape for type_ in types if isinstance(type_, TensorType)]
