"""A compiled graph, between a caller's arrays and its program's arguments."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from ferrule import _native
from ferrule.errors import DeviceError, InputError, ModelError, quoted
from ferrule.ir import STRING, Array, Graph, SequenceType
from ferrule.ir.types import holds_strings
from ferrule.runtime.calling import call_inputs, call_outputs, call_signature
from ferrule.runtime.device_arrays import DeviceInputs
from ferrule.runtime.feeds import arguments_for, present
from ferrule.runtime.interface import interface_of
from ferrule.runtime.options import Options
from ferrule.targets.cpu import compile_for_cpu
from ferrule.targets.last_positions import SCORES, is_language_model
from ferrule.targets.state import Carried, with_state_in_place
from ferrule.targets.strings import StringTable

if TYPE_CHECKING:
    from ferrule.targets.program import Program, Timing

Held: TypeAlias = tuple[_native.Held | None, Mapping[int, str] | None]
"""A session's state between two steps, with the strings that it has handles of."""

AT_START: Held = None, None


class Runner:
    """What a model and its sessions share.

    Attributes:
        input_types, output_types, signature: Without the state.
        place_of_scores: Among the results, if it is a language model.
        native: The runtime's side of it.
    """

    def __init__(self, graph: Graph, options: Options, *, for_bfloat16: bool | None = None) -> None:
        """`for_bfloat16` is for a bundle, and is as `compile_for_cpu` has it."""
        inputs, outputs, checks = graph.inputs, graph.outputs, list(graph.body.checks)
        self.options = options
        self.carried: Sequence[Carried] = ()
        for state in graph.state:
            state.check(inputs, outputs)
        self.input_types = {name: x.type for name, x in call_inputs(graph).items()}
        self.output_types = {name: x.type for name, x in call_outputs(graph).items()}
        self.signature = call_signature(graph)
        self._gives_strings = any(map(holds_strings, self.output_types.values()))
        self._gives_sequences = any(isinstance(t, SequenceType) for t in self.output_types.values())
        self.place_of_scores = (
            [*self.output_types].index(SCORES) if is_language_model(graph) else None
        )
        if graph.state:
            graph, self.carried = with_state_in_place(graph)
        self._string_states = [n for n, x in enumerate(self.carried) if x.type.dtype == STRING]
        self.program, self.gpu = _lower(graph, options, for_bfloat16)
        interface = interface_of(
            self.program,
            self.input_types,
            self.output_types,
            self.carried,
            checks,
            takes_positions=self.place_of_scores is not None,
        )
        self.native = _native.Model(self.program.executor, interface)

    def run(
        self,
        inputs: Mapping[str, object],
        held: Held = AT_START,
        timings: list[Timing] | None = None,
        positions: int = _native.ALL_POSITIONS,
    ) -> tuple[list[Any], Held, Held]:
        """The outputs, the state that the call started from, and the state to go on from.

        The outputs stay on a GPU if an input is there. `timings` is extended for each kernel launch
        and host kernel. A language model scores at most so many `positions`, the last ones.
        """
        shared = None if self.gpu is None else DeviceInputs(self.gpu)
        arguments = arguments_for(self.input_types, inputs, shared)
        stay = shared is not None and shared.any_taken and not self._gives_strings
        (state, kept), program, strings, host = held, self.program, None, None
        try:
            if program.strings is not None:
                strings = StringTable(program.strings, kept)
                arguments = strings.encode(arguments)
                host = functools.partial(program.call_host, strings)
            outputs, before, after = self.native.run(
                state, arguments, host, timings, stay, positions
            )
            next_kept = None
            if strings is not None:
                outputs = list(map(strings.decode, outputs, self.output_types.values()))
                if after is not None and self._string_states:
                    next_kept = strings.kept(self.native.values(after, self._string_states))
        except _native.RunError as error:
            message, site, values, note = error.args
            raise InputError(program.explain(message, site, values) + note) from None
        except RuntimeError as error:  # a safeguard has found a step that breaks its own types
            raise ModelError(f"the compiled program is inconsistent: {error}") from error
        except MemoryError:
            raise DeviceError(
                "there is not enough memory to run the model on these inputs"
            ) from None
        return shared.present(outputs) if shared else outputs, (before, kept), (after, next_kept)

    def values(self, held: Held) -> dict[str, Array]:
        """A copy of some state, by input name."""
        state, kept = held
        if state is None:
            return {}
        strings = StringTable(self.program.strings, kept)
        arrays = self.native.values(state, range(len(self.carried)))
        return {
            item.state.input: strings.decode(array, item.type)
            for item, array in zip(self.carried, arrays, strict=True)
        }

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
        """The outputs as a caller gets them."""
        if self._gives_sequences:
            values = list(map(present, values, self.output_types.values()))
        results = dict(zip(self.output_types, values, strict=True))
        return results if wanted is None else {name: results[name] for name in wanted}


def _lower(
    graph: Graph, options: Options, for_bfloat16: bool | None
) -> tuple[Program, _native.Gpu | None]:
    level, seed = options.opt_level, options.seed
    if options.gpu is None:
        program = compile_for_cpu(
            graph,
            threads=options.threads,
            opt_level=level,
            precision=options.precision,
            seed=seed,
            for_bfloat16=for_bfloat16,
        )
        return program, None
    from ferrule.targets.cuda import compiler, loader  # noqa: PLC0415 (the CPU is spared the time)

    program = compiler.compile_for_cuda(
        graph, options.gpu, opt_level=level, precision=options.precision, seed=seed
    )
    return program, loader.gpu(options.gpu)
