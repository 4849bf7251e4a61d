"""`Model`: what `compile` and `load` make."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import ferrule.format
from ferrule.errors import InputError, printable
from ferrule.ir import Graph, Node
from ferrule.runtime.calling import answer, bind
from ferrule.runtime.options import Options
from ferrule.runtime.ports import Port, describe_port
from ferrule.runtime.runner import Runner
from ferrule.runtime.session import Session
from ferrule.targets.expansion import Expansion, decomposition, expanded

if TYPE_CHECKING:
    from ferrule.targets.program import Program


class Model:
    """A compiled model, which `ferrule.compile` and `ferrule.load` return.

    It never changes. It may be run from many threads at once, pickled, and on the CPU used after
    `fork`. One that has state is run through a `session`.
    """

    def __init__(self, graph: Graph, options: Options) -> None:
        self._graph, self._options = graph, options
        self._runner = Runner(graph, options)
        self._program = self._runner.program

    @property
    def inputs(self) -> list[Port]:
        """The inputs, in the source's order."""
        return [describe_port(*item) for item in self._runner.input_types.items()]

    @property
    def outputs(self) -> list[Port]:
        """The outputs, in the source's order."""
        return [describe_port(*item) for item in self._runner.output_types.items()]

    @property
    def state(self) -> list[Port]:
        """What a session carries from call to call. These are not among `inputs` or `outputs`."""
        return [describe_port(item.state.input, item.type) for item in self._runner.carried]

    @property
    def metadata(self) -> dict[str, str]:
        """The source's key-value strings."""
        return dict(self._graph.metadata)

    def run(
        self, inputs: Mapping[str, object], outputs: Iterable[str] | None = None
    ) -> dict[str, Any]:
        """Compute the outputs, by name: all in the model's order, or those in `outputs`.

        An input is anything with `__array__` or `__dlpack__`, in any strides, or a list or scalar.
        Integers are converted, and float64 is rounded to float32, when their values fit. Inputs are
        never written to, and the arrays that come back belong to the caller. If an input is on the
        model's GPU, so are they, for any `from_dlpack`.

        Raises:
            InputError: A name, type or shape is wrong, or a value or an index is out of range.
        """
        runner = self._runner
        if runner.carried:
            raise InputError("the model has state, so call a session of it: model.session()")
        wanted = None if outputs is None else runner.known_outputs(outputs)
        return runner.named(runner.run(inputs)[0], wanted)

    def __call__(self, /, *inputs: object, **named: object) -> Any:
        """Run the model as its source is called, and answer as that does.

        For a source without a structure of its own, the inputs go by position or name; one output
        comes back bare, and several as a tuple.
        """
        feeds = bind(self._runner.signature, inputs, named)
        return answer(self._runner.signature, feeds, self.run(feeds))

    def session(self) -> Session:
        """A new series of calls, which starts from the model's first state."""
        return Session(self._runner)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a .ferrule file, which `ferrule.load` runs with no framework and no plugin.

        A file that is already there is replaced only once the new one is whole.

        Raises:
            InputError: The path cannot be written, or is named as another format, such as .onnx.
            UnsupportedError: The model has an op of a plugin's own, with no decomposition.
        """
        level = self._options.opt_level
        graph = expanded(self._graph, _into_core_ops, fold=level >= 1)
        ferrule.format.write(path, ferrule.format.Saved(graph, level))

    def __reduce__(self) -> tuple[Any, ...]:
        return Model, (self._graph, self._options)

    def __repr__(self) -> str:
        sides = (
            ", ".join(f"{printable(name)}: {type_}" for name, type_ in types.items())
            for types in (self._runner.input_types, self._runner.output_types)
        )
        return "<Model ({}) -> ({})>".format(*sides)


def program_of(model: Model) -> Program:
    """What a model runs, for the tools that look inside it."""
    return model._program


def parts_of(model: Model) -> tuple[Runner, Graph]:
    """What a model shares with its sessions, and the graph behind that, for a decoder."""
    return model._runner, model._graph


def _into_core_ops(node: Node) -> Expansion | None:
    from ferrule.format.vocabulary import entry_for  # noqa: PLC0415 (only files need it)

    return decomposition if entry_for(node.op) is None else None
