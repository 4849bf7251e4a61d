"""A compiled graph, between a caller's arrays and its program's arguments."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ferrule.errors import InputError, quoted
from ferrule.ir import BOOL, Array, Dim, Graph, SequenceType, Type, dims
from ferrule.ir.types import dims_of, holds_strings
from ferrule.runtime.calling import call_inputs, call_outputs, call_signature
from ferrule.runtime.device_arrays import DeviceInputs
from ferrule.runtime.feeds import Sizes, prepare, present
from ferrule.runtime.held_state import Held, Layout
from ferrule.runtime.options import Options
from ferrule.targets.cpu import compile_for_cpu
from ferrule.targets.last_positions import SCORES, is_language_model
from ferrule.targets.state import Carried, with_state_in_place

if TYPE_CHECKING:
    from ferrule import _native
    from ferrule.targets.program import Program, Timing


class Runner:
    """What a model and its sessions share.

    Attributes:
        input_types, output_types, signature: Without the state.
        checks: The conditions on sizes that the graph makes outside its branches and loops.
        place_of_scores: Among the results, if it is a language model.
    """

    def __init__(self, graph: Graph, options: Options) -> None:
        inputs, outputs = graph.inputs, graph.outputs
        self._gives_strings = any(holds_strings(value.type) for value in outputs.values())
        self.checks = list(graph.body.checks)
        self.carried: Sequence[Carried] = ()
        for state in graph.state:
            state.check(inputs, outputs)
        self.input_types = {name: x.type for name, x in call_inputs(graph).items()}
        self.output_types = {name: x.type for name, x in call_outputs(graph).items()}
        self.signature = call_signature(graph)
        self._gives_sequences = any(isinstance(t, SequenceType) for t in self.output_types.values())
        self.place_of_scores = (
            [*self.output_types].index(SCORES) if is_language_model(graph) else None
        )
        if graph.state:
            graph, self.carried = with_state_in_place(graph)
        self._shared_sizes = _shared_sizes(self.carried, self.input_types.values())
        self.program, self.gpu = _lower(graph, options)
        self.layout = Layout(self.carried, self.gpu, len(self.output_types))

    def sizes_in(self, held: Held) -> Sizes:
        """The sizes that inputs share with some state."""
        sizes: Sizes = {}
        for symbol, place, axis, name in self._shared_sizes:
            sizes[symbol] = self.layout.shape(held, place)[axis], name
        return sizes

    def prepare(
        self, inputs: Mapping[str, object], sizes: Sizes
    ) -> tuple[list[Any], DeviceInputs | None]:
        """The arguments for the inputs, and what must outlive their run. It adds to `sizes`."""
        shared = None if self.gpu is None else DeviceInputs(self.gpu)
        return prepare(self.input_types, inputs, shared, sizes), shared

    def wanting(self, positions: int) -> list[Any]:
        """The last arguments of a step that wants the scores of at most so many positions."""
        return [] if self.place_of_scores is None else [_marker(positions)]

    def execute(
        self, arguments: list[Any], shared: DeviceInputs | None, timings: list[Timing] | None = None
    ) -> list[Any]:
        """All of the program's results. State stays on a GPU, and so do outputs if an input is."""
        if shared is None or self._gives_strings:
            return self.program.run(arguments, timings)
        count = len(self.output_types)
        staying = 0 if shared.any_taken else count, self.layout.first_marker
        values = self.program.run(arguments, timings, on_device=staying)
        return [*shared.present(values[:count]), *values[count:]]

    def known_outputs(self, outputs: Iterable[str]) -> list[str]:
        """The names that a caller has asked for."""
        if isinstance(outputs, str) or not isinstance(outputs, Iterable):
            raise InputError(f"`outputs` must be a list of names, not {outputs!r}")
        names = list(outputs)
        for name in names:
            if not isinstance(name, str) or name not in self.output_types:
                known = ", ".join(map(quoted, self.output_types))
                raise InputError(f"the model has no output {quoted(str(name))}; it gives {known}")
        return names

    def named(self, values: list[Any], wanted: Sequence[str] | None) -> dict[str, Any]:
        """The outputs, which come first among the program's results."""
        if self._gives_sequences:
            values = list(map(present, values, self.output_types.values()))
        results = dict(zip(self.output_types, values, strict=False))
        return results if wanted is None else {name: results[name] for name in wanted}


@functools.lru_cache(32)
def _marker(length: int) -> Array:
    return np.empty((length, 0), BOOL)


def _shared_sizes(
    carried: Sequence[Carried], inputs: Iterable[Type]
) -> list[tuple[Dim, int, int, str]]:
    """Each such size, with a state that has it, its axis there and that state's name."""
    symbols = dims.symbols_in(size for type_ in inputs for size in dims_of(type_))
    places = {
        size: (size, index, axis, item.state.input)
        for index, item in enumerate(carried)
        for axis, size in enumerate(item.type.shape)
        if size in symbols
    }
    return list(places.values())


def _lower(graph: Graph, options: Options) -> tuple[Program, _native.Gpu | None]:
    level, seed = options.opt_level, options.seed
    if options.gpu is None:
        program = compile_for_cpu(
            graph, threads=options.threads, opt_level=level, precision=options.precision, seed=seed
        )
        return program, None
    from ferrule.targets.cuda import compiler, loader  # noqa: PLC0415 (the CPU is spared the time)

    program = compiler.compile_for_cuda(
        graph, options.gpu, opt_level=level, precision=options.precision, seed=seed
    )
    return program, loader.gpu(options.gpu)
