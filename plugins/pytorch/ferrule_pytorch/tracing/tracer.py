"""Tracing one call of a module or function, for all the sizes that `shapes` frees."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import sympy
import torch

from ferrule import FerruleError, UnsupportedError
from ferrule.frontend import (
    Argument,
    KeptStateError,
    ReadOptions,
    Rehearsal,
    SourceGraph,
    SourceNode,
)
from ferrule.ir import UNKNOWN, Array, Dim, Shape
from ferrule_pytorch.exported.execution import ProgramModel, written_targets
from ferrule_pytorch.exported.programs import ProgramReader, cannot_free
from ferrule_pytorch.interop.diagnostics import users_line
from ferrule_pytorch.shapes.assumptions import ARTIFICIAL_MINIMUM
from ferrule_pytorch.shapes.input_sizes import InputSizes, Place, sizes_of
from ferrule_pytorch.tracing.cases import Case, Trace, find_cases
from ferrule_pytorch.tracing.eager import check_path
from ferrule_pytorch.tracing.examples import resized
from ferrule_pytorch.tracing.exporting import ROOT, Call, Exporter, Question
from ferrule_pytorch.tracing.questions import Answers
from ferrule_pytorch.tracing.state import changes, kept_state

_T = TypeVar("_T")


class Tracer:
    """Traces any call of a model or, with `is_first`, the one that finds its state as it is now.

    The state of the exporter's carrier is last among the inputs and outputs. Any other is refused.
    With `answers`, it traces the path that those take through the model's branches on data.

    Attributes:
        cases: The traces that `read` has made.
        left_behind: What the calls have changed besides that state.
    """

    def __init__(
        self,
        exporter: Exporter,
        options: ReadOptions,
        *,
        is_first: bool = False,
        left_by_the_first: Sequence[str] = (),
        answers: Answers | None = None,
    ) -> None:
        self._exporter, self._options, self._answers = exporter, options, answers
        self._is_first, self._left_by_the_first = is_first, left_by_the_first
        self._shapes = exporter.example.shapes(options.shapes) | exporter.carrier.shapes()
        self.cases: list[Case] = []
        self.left_behind: list[str] = []

    def sketch(self) -> Trace:
        """A trace of which nothing is proved."""
        return self.at_the_example(lambda inputs, free: self._export(self._shapes, inputs, free)[0])

    def at_the_example(self, attempt: Callable[[list[torch.Tensor], list[list[int]]], _T]) -> _T:
        """Call a function with inputs and their free axes.

        A free size of 0 or 1 is made 2, where nothing broadcasts or vanishes by chance. That can
        break a relation between sizes, so failing that it is left as it is.
        """
        stretched, own = map(self._sizes, (ARTIFICIAL_MINIMUM, 0))
        try:
            return attempt(self._inputs(stretched), _free_axes(self._shapes))
        except FerruleError as error:
            if stretched == own:
                raise
            try:
                return attempt(self._inputs(own), _free_axes(self._shapes))
            except FerruleError:
                if isinstance(error, KeptStateError):
                    raise error from error.__cause__
                note = "(Free sizes that are 0 or 1 in `example` were traced at 2.)"
                raise type(error)(f"{error}\n{note}") from error.__cause__

    def read(self) -> ProgramModel:
        """The first trace, and one for each size 0 or 1 at which the model does something else."""
        first = self.at_the_example(functools.partial(self._trace, self._shapes, is_general=True))
        general, *special = self.cases = find_cases(first, self._trace_special)
        model = general.trace.reader.model(general.trace.sizes, general.assumptions())
        # A tensor within a branch could not be asked for.
        if set(self._options.outputs or ()) <= set(model.output_names or ()):
            model = functools.reduce(self._with_special_case, special, model)
        return model

    def covers(self, state: Mapping[str, Array]) -> bool:
        """Whether what has been read takes this state, at the example's other sizes."""
        return any(
            case.covers({**self.cases[0].trace.at, **sizes_of(state)}) for case in self.cases
        )

    def refuse_state_across(self, paths: Sequence[Trace]) -> None:
        """Refuse the model if what this path leaves behind may change what one of `paths` gives.

        `read` leaves that out if there are `answers`, since the other paths are not yet known.
        """
        trace = self.cases[0].trace
        if len(paths) > 1 and (written := written_targets(trace.reader.program)):
            raise Rehearsal.refusal(map(trace.reader.name_of, written))
        self._refuse_state(trace, self._inputs(trace.at), self.left_behind, paths=paths)

    def _trace_special(self, at: Mapping[Place, int]) -> Trace:
        """With the sizes of 0 and 1 pinned."""
        shapes = {
            name: tuple(
                dim if (size := at[Place(name, axis)]) >= ARTIFICIAL_MINIMUM else size
                for axis, dim in enumerate(shape)
            )
            for name, shape in self._shapes.items()
        }
        return self._trace(shapes, self._inputs(at), _free_axes(shapes), is_general=False)

    def _sizes(self, least: int) -> dict[Place, int]:
        """The sizes to trace at. Those of one name are equal."""
        named: dict[Dim, int] = {}

        def size(dim: Dim, given: int) -> int:
            if isinstance(dim, int):
                return dim
            return max(given, least) if dim is UNKNOWN else named.setdefault(dim, max(given, least))

        return {
            Place(name, axis): size(self._shapes[name][axis], given)
            for name, tensor in self._exporter.tensors.items()
            for axis, given in enumerate(tensor.shape)
        }

    def _inputs(self, at: Mapping[Place, int]) -> list[torch.Tensor]:
        return [
            resized(tensor, [at[Place(name, axis)] for axis in range(tensor.ndim)])
            for name, tensor in self._exporter.tensors.items()
        ]

    def _export(
        self, shapes: Mapping[str, Shape], inputs: list[torch.Tensor], free: list[list[int]]
    ) -> tuple[Trace, Call, list[str]]:
        """The trace of one call, that call, and what it has changed in Python objects."""
        exporter = self._exporter
        seen: list[tuple[Call, list[str]]] = []

        def script(tensors: Sequence[torch.Tensor]) -> list[Any]:
            call = exporter.call(tensors, self._is_first, self._answers)
            seen.append((call, changes(call)))
            return call.results

        program = exporter.export(script, inputs, free)
        [(call, changed)] = seen
        reader = ProgramReader(
            program,
            exporter.example.parameters,
            call.structure,
            self._options.converters,
            ROOT,
            {key: path for key, (path, _) in call.watch.snapshot.reached.items()},
            list(exporter.carrier.shapes()),
        )
        if carried := reader.decompose():
            raise Rehearsal.refusal(map(reader.name_of, carried), can_carry=True)
        at = sizes_of(dict(zip(shapes, inputs, strict=True)))
        return Trace(reader, reader.sizes(shapes), at, self._answers), call, changed

    def _trace(
        self,
        shapes: Mapping[str, Shape],
        inputs: list[torch.Tensor],
        free: list[list[int]],
        *,
        is_general: bool,
    ) -> Trace:
        """A trace that holds for every call. One that `is_general` leaves the free sizes free."""
        exporter, (trace, call, changed) = self._exporter, self._export(shapes, inputs, free)
        for place in trace.pins if is_general else ():
            if not isinstance(trace.sizes.requested[place], int):
                raise _pinned(place, list(shapes).index(place.name), trace.sizes)
        if isinstance(call.structure, Question):  # the calls that go on from here are checked
            return trace
        written = list(map(trace.reader.name_of, written_targets(trace.reader.program)))
        self.left_behind += changed + written
        exporter.carrier.sharing.note_writes_elsewhere(written)
        if not self._is_first and not (is_general and self._answers):
            self._refuse_state(trace, inputs, changed)
            self._refuse_state(trace, inputs, self._left_by_the_first, from_the_start=True)
        check_path(
            exporter, call, trace.reader, inputs, compare=is_general, is_first=self._is_first
        )
        return trace

    def _refuse_state(
        self,
        trace: Trace,
        inputs: Sequence[torch.Tensor],
        changed: Sequence[str],
        *,
        from_the_start: bool = False,
        paths: Sequence[Trace] = (),
    ) -> None:
        exporter, converters = self._exporter, self._options.converters
        if changed and (
            kept := kept_state(
                exporter,
                trace,
                inputs,
                changed,
                converters,
                from_the_start=from_the_start,
                paths=paths,
            )
        ):
            raise exporter.rehearsal.refusal_of(kept)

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


def _free_axes(shapes: Mapping[str, Shape]) -> list[list[int]]:
    return [
        [axis for axis, dim in enumerate(shape) if not isinstance(dim, int)]
        for shape in shapes.values()
    ]


def _pinned(place: Place, index: int, sizes: InputSizes) -> UnsupportedError:
    env, wanted = sizes.shape_env, f"[{index}].size()[{place.axis}]"
    for symbol, sources in env.var_to_sources.items():
        for source in sources:
            if source.name.endswith(wanted):
                stack = env.specialization_stacks.get(source)
                line = users_line(stack.summary()) if stack else ""
                return cannot_free(place, sizes, symbol, line)
    return cannot_free(place, sizes, place.variable)
