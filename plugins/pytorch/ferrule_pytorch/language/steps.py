"""Recording one step of a language model: any number of tokens, after any number of others."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from ferrule import UnsupportedError
from ferrule.frontend import (
    ConverterMap,
    SourceGraph,
    SourceInput,
    captured_names,
    quoted,
)
from ferrule.ir import INT64, Dim, Symbol, TensorType, dims
from ferrule_pytorch.interop.tensors import element_type
from ferrule_pytorch.language.stepping import Layers, stepped
from ferrule_pytorch.language.text import Place, Text
from ferrule_pytorch.recording.recorder import Recorder
from ferrule_pytorch.recording.sizes import Point, Sizes
from ferrule_pytorch.recording.tape import Constants, Tape, Term
from ferrule_pytorch.tracing.patching import patched

TOKENS = "input_ids"
PAST = Symbol("past")
MORE = Symbol("more")
"""The tokens of a step besides its first. Counted so, a step is known not to be empty."""


@dataclass(frozen=True)
class Step:
    """A recording, which gives the scores and then the next value of each state.

    Attributes:
        guards: The conditions under which it holds, with the line that asked for each.
    """

    graph: SourceGraph
    tape: Tape
    guards: Mapping[Dim, str]

    @property
    def region(self) -> Dim:
        """The condition that it holds."""
        return dims.all_of(*self.guards)


class StepRecorder:
    """Records steps of a text whose state is in `places`.

    Attributes:
        state: The places that hold tensors, by the name of the input for each.
    """

    def __init__(
        self, text: Text, places: Sequence[Place], layers: Layers, converters: ConverterMap
    ) -> None:
        self._text, self._places, self._layers, self._converters = text, places, layers, converters
        self.state = {x.path: x for x in places if isinstance(x.example, Tensor)}
        self.constants = Constants(text.model)
        self._snapshot = text.snapshot()
        growing = [(name, x.axis, 0) for name, x in self.state.items() if x.axis is not None]
        self._symbols = {MORE: (TOKENS, 1, 1)} | ({PAST: growing[0]} if growing else {})

    @property
    def inputs(self) -> dict[str, SourceInput]:
        """The type of the tokens, and of each state."""
        types = {TOKENS: TensorType(INT64, (1, Symbol("tokens")))} | {
            name: TensorType(element_type(place.example.dtype), place.shape(PAST))
            for name, place in self.state.items()
        }
        return {name: SourceInput(type_) for name, type_ in types.items()}

    def record(self, at: Point) -> Step:
        """The step that the model takes at these lengths."""
        sizes = Sizes(at)
        recorder = Recorder(tape := Tape(sizes, self._converters, self._symbols), self.constants)
        device = next(self._text.model.parameters()).device
        example = torch.zeros(1, at[MORE] + 1, dtype=torch.int64, device=device)
        tokens = recorder.tensor(Term(TOKENS, (1, MORE + 1), example))
        cache = self._text.cache
        try:
            for place in self._places:
                if isinstance(blank := place.blank(at[PAST]), Tensor):
                    place.set(recorder.tensor(Term(place.path, place.shape(PAST), blank)))
                else:
                    place.set(sizes.number(PAST))
            with (
                _naming(self._text.model, tape),
                stepped(self._layers, tokens.shape[1], recorder),
                recorder.recording(),
            ):
                results = [self._text.feed(tokens), *(x.get() for x in self.state.values())]
                with recorder.paused():
                    outputs = [recorder.variable(x).read().name for x in results]
                    overwritten = recorder.overwritten()
            graph = SourceGraph(list(self.inputs), tape.nodes, outputs)
            self._refuse_other_state(graph, overwritten)
        finally:
            self._snapshot.restore()
            self._text.cache = cache
        return Step(graph, tape, sizes.guards)

    def _refuse_other_state(self, graph: SourceGraph, overwritten: Sequence[Tensor]) -> None:
        """What else the step has changed must be tensors whose old values it does not read."""
        known = {(id(place.holder.store), place.key) for place in self._places}
        changed = {
            holder.name(key): holder.before.get(key)
            for holder in self._snapshot.holders
            for key in holder.changed()
            if (id(holder.store), key) not in known
        }
        reached = self._snapshot.reached
        changed |= {reached[id(x)][0]: x for x in overwritten if id(x) in reached}
        read = set(captured_names(graph))
        for path, old in changed.items():
            if not isinstance(old, Tensor) or self.constants.term(old).name in read:
                raise UnsupportedError(
                    f"the model keeps state in {quoted(path)}, which Ferrule cannot carry"
                )


@contextlib.contextmanager
def _naming(model: nn.Module, tape: Tape) -> Iterator[None]:
    """Tell the tape which module is running."""
    paths = {id(module): path for path, module in model.named_modules()}

    def named(call: Any, module: nn.Module, *arguments: Any, **keywords: Any) -> Any:
        outer, tape.module = tape.module, paths.get(id(module), tape.module)
        result = call(module, *arguments, **keywords)
        tape.module = outer
        return result

    with patched(nn.Module, "__call__", named):
        yield
