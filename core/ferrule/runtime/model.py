"""`Model`, and `compile` and `load`, which make one."""

from __future__ import annotations

import contextlib
import dataclasses
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import ferrule.format
from ferrule.errors import DeviceError, InputError, printable
from ferrule.ir import Graph, Node
from ferrule.parallel import allowing_threads
from ferrule.progress import NOTICEABLE, shown
from ferrule.runtime.calling import answer, bind
from ferrule.runtime.collection import collecting_seldom
from ferrule.runtime.options import Options
from ferrule.runtime.ports import Port, describe_port
from ferrule.runtime.runner import Runner
from ferrule.runtime.session import Session
from ferrule.targets.cpu.machine import threads_for
from ferrule.targets.expansion import Expansion, decomposition, expanded

if TYPE_CHECKING:
    from ferrule.frontend.plugin import Shapes
    from ferrule.frontend.state import StateOption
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


def load(
    source: str | os.PathLike[str] | bytes | bytearray | memoryview,
    *,
    target: str = "cpu",
    threads: int | None = None,
    precision: str | None = None,
    seed: int | None = None,
) -> Model:
    """Make a model for this machine from what `Model.save` wrote. The options are `compile`'s.

    The model does not refer to the file or the bytes afterwards.

    Raises:
        ModelError: The file is unreadable, truncated, corrupted or invalid, or changes meanwhile.
        UnsupportedError: It needs a later release of Ferrule.
    """
    options = Options(target, threads, precision=precision, seed=seed)
    with _making(options), ferrule.format.opened(source) as saved:
        return Model(saved.graph, dataclasses.replace(options, opt_level=saved.opt_level))


@contextlib.contextmanager
def _making(options: Options) -> Iterator[None]:
    with collecting_seldom(), allowing_threads(threads_for(options.threads)):
        yield


def compile(  # noqa: A001
    source: object,
    *,
    frontend: str | None = None,
    example: Sequence[object] | Mapping[str, object] | None = None,
    shapes: Shapes | None = None,
    trust: bool = False,
    outputs: Sequence[str] | None = None,
    frontend_options: Mapping[str, str] | None = None,
    state: StateOption = None,
    target: str = "cpu",
    threads: int | None = None,
    opt_level: int = 2,
    precision: str | None = None,
    seed: int | None = None,
) -> Model:
    """Compile a model to run at every input size that it allows.

    Args:
        source: A path, bytes, a framework's own object, or a `Graph`, which is left unchanged.
            A .ferrule file may be narrowed by `shapes` and `outputs`, and optimised further.
        frontend: As for `import_model`.
        example: As for `import_model`.
        shapes: As for `import_model`.
        trust: As for `import_model`.
        outputs: As for `import_model`.
        frontend_options: As for `import_model`.
        state: As for `import_model`.
        target: Where the model runs: "cpu", "cuda" or "cuda:N".
        threads: The most that one run may use. By default, the cores that the process's affinity
            and cgroup quota allow.
        opt_level: 0 for no rewrites and no fusion, 1 for folding and clean-up, 2 for everything.
        precision: By default the model's own types, exactly. "bfloat16" lets products,
            convolutions and attention round their operands to that, and so the tensors between
            them. A GPU also takes "tf32" and "float16".
        seed: Makes random ops repeat: models with one seed give the same series of results.
    """
    options = Options(target, threads, opt_level, precision, seed)
    is_as_saved = frontend is None and outputs is None and not shapes and not frontend_options
    if is_as_saved and state is None and ferrule.format.is_saved(source):
        with _making(options), ferrule.format.opened(source) as saved:
            if saved.opt_level >= options.opt_level:
                return Model(saved.graph, options)
    try:
        with _making(options), shown("Reading the model", delay=NOTICEABLE) as progress:
            # A process that only loads files is spared the time that importing these takes.
            from ferrule.frontend import discovery  # noqa: PLC0415
            from ferrule.frontend.importing import import_model  # noqa: PLC0415
            from ferrule.passes import optimize  # noqa: PLC0415

            graph = import_model(
                source,
                frontend=frontend,
                example=example,
                shapes=shapes,
                trust=trust,
                outputs=outputs,
                frontend_options=frontend_options,
                state=state,
            )
            progress("Compiling")
            optimize(graph, options.opt_level, added=discovery.installed_plugins().rewrites)
            return Model(graph, options)
    except MemoryError:
        raise DeviceError("there is not enough memory to compile the model") from None
