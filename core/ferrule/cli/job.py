"""From the shared arguments to a model, its options and its inputs."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from pathlib import Path

import typer

from ferrule.cli import arrays
from ferrule.cli.arguments import (
    InputArguments,
    ModelArguments,
    parse_pairs,
    parse_shape,
    parse_sizes,
    parse_state,
)
from ferrule.cli.destinations import FileKind
from ferrule.cli.display import note
from ferrule.errors import InputError, printable, quoted
from ferrule.format import is_saved
from ferrule.ir import Array, Value
from ferrule.runtime.calling import call_inputs
from ferrule.runtime.making import load
from ferrule.runtime.model import Model
from ferrule.runtime.options import Options
from ferrule.runtime.ports import Port, describe_port
from ferrule.tools.inputs import choose_sizes, state_sizes
from ferrule.tools.series import Series, completed
from ferrule.tools.subject import Progress, Source, Subject, compiled


class Job:
    """One command's model and inputs. A usage error is raised at once; files are read on demand."""

    def __init__(self, model: ModelArguments, inputs: InputArguments | None = None) -> None:
        self._model, self._inputs = model, inputs or InputArguments()
        self._files = parse_pairs(self._inputs.files, "--input")
        self._sizes = parse_sizes(self._inputs.sizes)
        shapes = parse_pairs(model.shapes, "--shape")
        self._source = Source(
            model.path,
            model.frontend,
            shapes={name: parse_shape(text) for name, text in shapes.items()},
            trust=model.trust,
            outputs=model.outputs or None,
            frontend_options=parse_pairs(model.frontend_options, "--frontend-option"),
            state=parse_state(model.state),
        )
        level = Options.opt_level if model.opt_level is None else model.opt_level
        try:
            self._options = Options(model.target, model.threads, level, model.precision, model.seed)
        except InputError as error:
            raise typer.BadParameter(str(error)) from None

    @functools.cached_property
    def archives(self) -> list[Path]:
        """The .npz files of inputs, in order."""
        return arrays.archives_in(self._inputs.archives or ())

    @functools.cached_property
    def given(self) -> list[dict[str, Array]]:
        """The inputs that are in files: those of each archive, or of one call if there is none."""
        single = {name: arrays.read_array(Path(path)) for name, path in self._files.items()}
        return [arrays.read_archive(path) | single for path in self.archives] or [single]

    @functools.cached_property
    def subject(self) -> Subject:
        """The model, read."""
        example = arrays.read_archive(self._model.example) if self._model.example else None
        return Subject(dataclasses.replace(self._source, example=example), self.given[0])

    @property
    def options(self) -> Options:
        """How to compile it."""
        level = self.subject.saved_level if self._model.opt_level is None else None
        return (
            self._options if level is None else dataclasses.replace(self._options, opt_level=level)
        )

    def compiled(self, progress: Progress) -> Model:
        """The model, compiled. A .ferrule file that is to stay as it is only has to be loaded."""
        given = self._model
        changes = given.shapes or given.outputs or given.frontend or given.frontend_options
        if is_saved(given.path) and not (changes or given.state) and given.opt_level is None:
            return load(
                given.path,
                target=given.target,
                threads=given.threads,
                precision=given.precision,
                seed=given.seed,
            )
        graph = self.subject.graph
        progress("Compiling")
        return compiled(graph, self.options)

    def given_for(self, ports: Sequence[Port], *, has_state: bool) -> Series:
        """Each step's inputs that are in files, as a model with these ports takes them."""
        if len(self.given) > 1 and not has_state:
            raise InputError("the model has no state, so `--inputs` must be one file")
        steps = map(self.subject.needed, self.given) if self._model.outputs else self.given
        return [arrays.restored(given, ports) for given in steps]

    def series(self, *, batch: int = 1, seed: int | None = 0, repeat: bool = True) -> Series:
        """Each step's inputs: those given, and the rest made up. `--seed` outranks `seed`.

        With `repeat`, a model with state that is given no series of inputs takes a few steps.
        """
        graph, inputs = self.subject.graph, call_inputs(self.subject.graph)
        given = self.given_for(ports_of(inputs), has_state=bool(graph.state))
        if given[0].keys() - inputs.keys():
            return given  # the run says which name is wrong
        if held := self._sizes.keys() & {symbol.name for symbol in state_sizes(graph)}:
            raise InputError(
                f"{quoted(min(held))} is a size of the state, which only steps can set"
            )
        sizes = choose_sizes(self.subject, self._sizes, given[0], batch=batch)
        seed = seed if self._model.seed is None else self._model.seed
        is_series = len(given) > 1 or any(path.is_dir() for path in self._inputs.archives or ())
        series = completed(graph, sizes, given, seed, repeat=repeat and not is_series)
        lacking = [name for name in inputs if not all(name in step for step in given)]
        if names := [_described(name, series[0][name]) for name in lacking]:
            note(f"Made up {', '.join(names)}.")
        return series

    def check_destination(self, path: Path | None, kind: FileKind) -> None:
        """Refuse, before any work is done, a file that cannot or must not be written."""
        if path is not None:
            sources = [self._model.path, self._model.example, *self.archives]
            kind.check(path, filter(None, [*sources, *self._files.values()]))


def ports_of(values: Mapping[str, Value]) -> list[Port]:
    """A graph's inputs or outputs."""
    return [describe_port(name, value.type) for name, value in values.items()]


def _described(name: str, feed: object) -> str:
    return f"{printable(name)} {list(getattr(feed, 'shape', ())) or ''}".rstrip()
