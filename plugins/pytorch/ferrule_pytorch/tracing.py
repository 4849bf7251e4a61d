"""From a module or function, with an example of its inputs, to a `SourceModel`."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from ferrule import FerruleError, UnsupportedError
from ferrule.frontend import ReadOptions, SourceGraph, SourceModel, SourceNode, quoted
from ferrule.ir import UNKNOWN, Dim, Shape
from ferrule_pytorch.assumptions import ARTIFICIAL_MINIMUM, guards
from ferrule_pytorch.borrowing import borrowed
from ferrule_pytorch.diagnostics import tracer_settings, tracing_failure, users_line, warn
from ferrule_pytorch.examples import TorchExample, resized
from ferrule_pytorch.execution import ProgramModel
from ferrule_pytorch.input_sizes import InputSizes, Place
from ferrule_pytorch.probing import Pins, Prober
from ferrule_pytorch.programs import ProgramReader, cannot_free
from ferrule_pytorch.stand_ins import StandIns
from ferrule_pytorch.trees import trees

_VALUES = (torch.Tensor, torch.SymInt, torch.SymFloat, torch.SymBool)


def read_callable(
    model: Callable[..., Any], options: ReadOptions, original: Callable[..., Any] | None = None
) -> SourceModel:
    """Trace `model` on `options.example`, for all the sizes that `options.shapes` frees.

    If `model` only stands for an `original`, results are checked against that.
    """
    model = getattr(model, "_orig_mod", model)  # what torch.compile has wrapped
    example = TorchExample(model, options.example)
    tracer = _Tracer(model, example, options)
    result, _ = tracer.read(example.shapes(options.shapes))
    if tracer.was_training:
        warn(
            "the model is in training mode; Ferrule compiles it as in eval mode, without dropout "
            "and with running statistics. Call .eval() on it to silence this warning"
        )
    call = functools.partial(_call, model if original is None else original, example)
    return dataclasses.replace(result, call=call)


def _call(
    model: Callable[..., Any], example: TorchExample, inputs: Sequence[torch.Tensor]
) -> list[Any]:
    with borrowed(model):
        return trees.leaves(example.call(model, inputs))


class _Flat(torch.nn.Module):
    """The model with tensors alone going in and out, so that any container will do around them."""

    ROOT = "model."

    def __init__(self, model: Callable[..., Any], example: TorchExample) -> None:
        super().__init__()
        self.model, self.training = model, False
        self._example = example
        # The tracer undoes what `forward` does to attributes, so the structure leaves by a closure.
        structures: list[object] = []
        self._record, self.structure = structures.append, lambda: structures[-1]

    def forward(self, *inputs: torch.Tensor) -> list[Any]:
        results = self._example.call(self.model, inputs)
        self._record(trees.plain(results, _result_leaf))
        return [leaf for leaf in trees.leaves(results) if _result_leaf(leaf) is trees.VALUE]


def _result_leaf(leaf: object) -> object:
    if isinstance(leaf, torch.SymInt) and (number := leaf.node.maybe_as_int()) is not None:
        return number
    if isinstance(leaf, _VALUES):
        return trees.VALUE
    if trees.holds_tensors(leaf):
        raise UnsupportedError(
            f"the model returns a {quoted(type(leaf).__name__)}, whose tensors Ferrule cannot "
            "reach. Turn that result off, or wrap the model in a function that returns them in "
            "tuples, lists or dicts"
        )
    return leaf


class _Tracer:
    def __init__(
        self, model: Callable[..., Any], example: TorchExample, options: ReadOptions
    ) -> None:
        self._model, self._example, self._options = model, example, options
        self.was_training = False

    def read(self, shapes: Mapping[str, Shape]) -> tuple[ProgramModel, object]:
        """One trace, and another for each size 0 or 1 that it gets wrong; and its results' form."""
        reader, sizes, inputs = self._trace_freely(shapes)
        prober = Prober(sizes, inputs, self._run_eagerly, reader.run)
        model = reader.model(sizes, [*map(prober.relaxed, guards(sizes)), *prober.unguarded()])
        form = reader.form()
        # A tensor within a branch could not be asked for.
        if set(self._options.outputs or ()) <= set(model.output_names or ()):
            for pins in prober.special_cases:
                model = self._with_special_case(model, form, shapes, pins)
        return model, form

    def _trace_freely(
        self, shapes: Mapping[str, Shape]
    ) -> tuple[ProgramReader, InputSizes, list[torch.Tensor]]:
        """A size of 0 or 1 is traced at 2, where nothing broadcasts or vanishes by chance.

        That can break a relation between sizes, so failing that it is traced as it is.
        """
        stretched, own = (self._sizes(shapes, least) for least in (ARTIFICIAL_MINIMUM, 0))
        try:
            return self._trace(shapes, stretched)
        except FerruleError as error:
            if stretched == own:
                raise
            try:
                return self._trace(shapes, own)
            except FerruleError:
                note = "(Free sizes that are 0 or 1 in `example` were traced at 2.)"
                raise type(error)(f"{error}\n{note}") from error.__cause__

    def _sizes(self, shapes: Mapping[str, Shape], least: int) -> dict[str, list[int]]:
        """The sizes to trace at. Those of one name are equal."""
        named: dict[Dim, int] = {}

        def size(dim: Dim, given: int) -> int:
            if isinstance(dim, int):
                return dim
            return max(given, least) if dim is UNKNOWN else named.setdefault(dim, max(given, least))

        return {
            name: list(map(size, shapes[name], tensor.shape))
            for name, tensor in self._example.tensors.items()
        }

    def _trace(
        self, shapes: Mapping[str, Shape], at: Mapping[str, Sequence[int]]
    ) -> tuple[ProgramReader, InputSizes, list[torch.Tensor]]:
        inputs = [resized(tensor, at[name]) for name, tensor in self._example.tensors.items()]
        free = tuple(
            {
                axis: torch.export.Dim.AUTO
                for axis, dim in enumerate(shape)
                if not isinstance(dim, int)
            }
            for shape in shapes.values()
        )
        flat = _Flat(self._model, self._example)
        try:
            with tracer_settings(), borrowed(self._model) as training, StandIns():
                program = torch.export.export(
                    flat, tuple(inputs), dynamic_shapes=(free,) if any(free) else None, strict=False
                )
        except Exception as error:
            raise tracing_failure(error, self._model) from error
        self.was_training |= bool(training)
        reader = ProgramReader(
            program,
            self._example.parameters,
            flat.structure(),
            self._options.converters,
            _Flat.ROOT,
        )
        reader.decompose()
        sizes = reader.sizes(shapes)
        for place, size in sizes.traced.items():
            if size.is_Integer and not isinstance(sizes.requested[place], int):
                raise _pinned(place, list(shapes).index(place.name), sizes)
        return reader, sizes, inputs

    def _run_eagerly(self, inputs: Sequence[torch.Tensor]) -> list[Any]:
        with borrowed(self._model):
            return _Flat(self._model, self._example).forward(*inputs)

    def _with_special_case(
        self, general: ProgramModel, form: object, shapes: Mapping[str, Shape], pins: Pins
    ) -> ProgramModel:
        """A model that takes a trace of its own at `pins`, if that answers in the same form.

        If it does not, the general trace's checks refuse those sizes.
        """
        pinned = {
            name: tuple(pins.get(Place(name, axis), dim) for axis, dim in enumerate(shape))
            for name, shape in shapes.items()
        }
        try:
            special, special_form = self.read(pinned)
        except FerruleError:
            return general
        if special_form != form:
            return general
        inputs = list(shapes)
        outputs = [f"result {index}" for index in range(len(general.graph.outputs))]
        attributes = {
            "pins": {(inputs.index(place.name), place.axis): size for place, size in pins.items()},
            "special": special.graph,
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
