"""From a module or function, with an example of its inputs, to a `SourceModel`."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import sympy
import torch

from ferrule import FerruleError, UnsupportedError
from ferrule.frontend import Argument, ReadOptions, Rehearsal, SourceGraph, SourceModel, SourceNode
from ferrule.ir import UNKNOWN, Dim, Shape
from ferrule_pytorch.exported.execution import ProgramModel
from ferrule_pytorch.exported.programs import ProgramReader, cannot_free
from ferrule_pytorch.interop.diagnostics import users_line, warn
from ferrule_pytorch.interop.trees import trees
from ferrule_pytorch.shapes.assumptions import ARTIFICIAL_MINIMUM
from ferrule_pytorch.shapes.input_sizes import InputSizes, Place
from ferrule_pytorch.tracing.cases import Case, Trace, find_cases
from ferrule_pytorch.tracing.eager import check_path, eagerly
from ferrule_pytorch.tracing.examples import TorchExample, resized
from ferrule_pytorch.tracing.exporting import ROOT, Call, Exporter
from ferrule_pytorch.tracing.state import changes, kept_state


def read_callable(
    model: Callable[..., Any], options: ReadOptions, original: Callable[..., Any] | None = None
) -> SourceModel:
    """Trace `model` on `options.example`, for all the sizes that `options.shapes` frees.

    If `model` only stands for an `original`, results are checked against that.
    """
    model = getattr(model, "_orig_mod", model)  # what torch.compile has wrapped
    example = TorchExample(model, options.example)
    exporter = Exporter(model, example)
    result = _Tracer(exporter, options).read()
    if exporter.was_training:
        warn(
            "the model is in training mode; Ferrule compiles it as in eval mode, without dropout "
            "and with running statistics. Call .eval() on it to silence this warning"
        )
    oracle = model if original is None else original
    return dataclasses.replace(
        result,
        call=lambda inputs: trees.leaves(example.call(oracle, inputs)),
        borrowing=functools.partial(eagerly, oracle),
    )


class _Tracer:
    def __init__(self, exporter: Exporter, options: ReadOptions) -> None:
        self._exporter, self._options = exporter, options
        self._example = exporter.example
        self._shapes = self._example.shapes(options.shapes)

    def read(self) -> ProgramModel:
        """The first trace, and one for each size 0 or 1 at which the model does something else."""
        general, *special = find_cases(self._trace_freely(), self._trace_special)
        elsewhere = sympy.Or(*general.regions[1:])
        assumed = [dataclasses.replace(guard, unless=elsewhere) for guard in general.trace.guards]
        model = general.trace.reader.model(general.trace.sizes, assumed)
        # A tensor within a branch could not be asked for.
        if set(self._options.outputs or ()) <= set(model.output_names or ()):
            model = functools.reduce(self._with_special_case, special, model)
        return model

    def _trace_freely(self) -> Trace:
        """A size of 0 or 1 is traced at 2, where nothing broadcasts or vanishes by chance.

        That can break a relation between sizes, so failing that it is traced as it is.
        """
        stretched, own = map(self._sizes, (ARTIFICIAL_MINIMUM, 0))
        try:
            return self._trace(self._shapes, stretched, first=True)
        except FerruleError as error:
            if stretched == own:
                raise
            try:
                return self._trace(self._shapes, own, first=True)
            except FerruleError:
                note = "(Free sizes that are 0 or 1 in `example` were traced at 2.)"
                raise type(error)(f"{error}\n{note}") from error.__cause__

    def _trace_special(self, at: Mapping[Place, int]) -> Trace:
        """With the sizes of 0 and 1 pinned."""
        shapes = {
            name: tuple(
                dim if (size := at[Place(name, axis)]) >= ARTIFICIAL_MINIMUM else size
                for axis, dim in enumerate(shape)
            )
            for name, shape in self._shapes.items()
        }
        return self._trace(shapes, at, first=False)

    def _sizes(self, least: int) -> dict[Place, int]:
        """The sizes to trace at. Those of one name are equal."""
        named: dict[Dim, int] = {}

        def size(dim: Dim, given: int) -> int:
            if isinstance(dim, int):
                return dim
            return max(given, least) if dim is UNKNOWN else named.setdefault(dim, max(given, least))

        return {
            Place(name, axis): size(self._shapes[name][axis], given)
            for name, tensor in self._example.tensors.items()
            for axis, given in enumerate(tensor.shape)
        }

    def _trace(self, shapes: Mapping[str, Shape], at: Mapping[Place, int], first: bool) -> Trace:
        """A trace that holds for every call. The `first` must leave the free sizes free."""
        inputs = [
            resized(tensor, [at[Place(name, axis)] for axis in range(tensor.ndim)])
            for name, tensor in self._example.tensors.items()
        ]
        free = [
            [axis for axis, dim in enumerate(shape) if not isinstance(dim, int)]
            for shape in shapes.values()
        ]
        seen: list[tuple[Call, list[str]]] = []

        def script(tensors: Sequence[torch.Tensor]) -> list[Any]:
            call = self._exporter.call(tensors)
            seen.append((call, changes(call)))
            return call.results

        program = self._exporter.export(script, inputs, free)
        [(call, changed)] = seen
        paths = {key: path for key, (path, _) in call.watch.snapshot.reached.items()}
        converters = self._options.converters
        reader = ProgramReader(
            program, self._example.parameters, call.structure, converters, ROOT, paths
        )
        reader.decompose()
        trace = Trace(reader, reader.sizes(shapes), at)
        for place in trace.pins if first else ():
            if not isinstance(trace.sizes.requested[place], int):
                raise _pinned(place, list(shapes).index(place.name), trace.sizes)
        if changed and (kept := kept_state(self._exporter, trace, inputs, changed, converters)):
            raise Rehearsal.refusal(kept)
        check_path(self._exporter, call, reader, inputs, compare=first)
        return trace

    def _with_special_case(self, general: ProgramModel, case: Case) -> ProgramModel:
        """A model that takes another trace at the sizes for which that one holds."""
        inputs, sizes = list(self._shapes), case.trace.sizes
        outputs = [f"result {index}" for index in range(len(general.graph.outputs))]
        positions = {place: (inputs.index(place.name), place.axis) for place in sizes.traced}
        attributes = {
            "condition": Argument(sympy.Or(*case.regions)),
            "variables": {place.variable: position for place, position in positions.items()},
            "pins": {positions[place]: size for place, size in case.trace.pins.items()},
            "special": case.trace.reader.model(sizes, []).graph,
            "general": general.graph,
        }
        node = SourceNode("sizes", "ferrule::special_case", inputs, outputs, attributes)
        return dataclasses.replace(general, graph=SourceGraph(inputs, [node], outputs))


def _pinned(place: Place, index: int, sizes: InputSizes) -> UnsupportedError:
    env, wanted = sizes.shape_env, f"[{index}].size()[{place.axis}]"
    for symbol, sources in env.var_to_sources.items():
        for source in sources:
            if source.name.endswith(wanted):
                stack = env.specialization_stacks.get(source)
                line = users_line(stack.summary()) if stack else ""
                return cannot_free(place, sizes, symbol, line)
    return cannot_free(place, sizes, place.variable)
