"""The model that a tool works on, read once however often it is compiled."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias, TypeVar

from ferrule.errors import InputError, printable
from ferrule.format import is_saved, read
from ferrule.frontend import discovery
from ferrule.frontend.importing import import_model
from ferrule.frontend.plugin import Shapes
from ferrule.frontend.reading import Reading, read_source
from ferrule.frontend.screening import describe
from ferrule.frontend.state import StateOption
from ferrule.ir import Graph
from ferrule.ir.copying import copy_graph
from ferrule.passes import optimize
from ferrule.runtime.model import Model
from ferrule.runtime.options import Options

_T = TypeVar("_T")

Progress: TypeAlias = Callable[[str], None]
"""Is told what a tool starts to do, in a few words."""

Example: TypeAlias = Sequence[object] | Mapping[str, object]


def quietly(_: str) -> None:
    """The `Progress` that shows nothing."""


@dataclass(frozen=True)
class Source:
    """A model with the options that say how to read it. `import_model` describes each."""

    model: object
    frontend: str | None = None
    example: Example | None = None
    shapes: Shapes | None = None
    trust: bool = False
    outputs: Sequence[str] | None = None
    frontend_options: Mapping[str, str] | None = None
    state: StateOption = None

    def read(self, example: Example | None) -> Reading:
        """Have a frontend read it."""
        return read_source(
            self.model,
            frontend=self.frontend,
            example=example,
            shapes=self.shapes,
            trust=self.trust,
            outputs=self.outputs,
            frontend_options=self.frontend_options,
            state=self.state,
        )


class Subject:
    """A source that has been read. One that must be traced and has no example is given `inputs`.

    Attributes:
        name: What reports call it.
        reading: What its frontend made of it; `None` for a graph or a .ferrule file.
        saved_level: The `opt_level` that a .ferrule file was compiled at.
    """

    def __init__(self, source: Source, inputs: Example | None = None) -> None:
        self.source, self.name = source, _name(source.model)
        self.reading: Reading | None = None
        self.saved_level: int | None = None
        if isinstance(source.model, Graph):
            self._given = source.model
        elif source.frontend is None and is_saved(source.model):
            self._given, self.saved_level = read(source.model)
        else:
            self.reading = _read(source, inputs)

    @functools.cached_property
    def graph(self) -> Graph:
        """The graph as it is imported. It must not be changed."""
        return self.converted(self.source.shapes)

    def needed(self, inputs: Mapping[str, _T]) -> dict[str, _T]:
        """`inputs`, without those of the source that the chosen `outputs` do not depend on."""
        declared = self.reading.model.inputs if self.reading else self._given.inputs
        cut = declared.keys() - self.graph.inputs.keys()
        return {name: item for name, item in inputs.items() if name not in cut}

    def converted(self, shapes: Shapes | None) -> Graph:
        """A new graph, with these `shapes` in place of the source's."""
        if self.reading:
            return self.reading.convert(shapes=shapes or {})
        return import_model(
            self._given,
            shapes=shapes,
            outputs=self.source.outputs,
            frontend_options=self.source.frontend_options,
            state=self.source.state,
        )


def _name(model: object) -> str:
    if isinstance(model, Graph):
        return printable(model.name)
    return describe(Path(model) if isinstance(model, (str, os.PathLike)) else model)


def _read(source: Source, inputs: Example | None) -> Reading:
    try:
        return source.read(source.example)
    except InputError:
        if source.example is not None or not inputs:
            raise
    return source.read(inputs)


def optimized(graph: Graph, level: int, disabled: Collection[str] = ()) -> Graph:
    """A copy of a graph, after the passes of a level."""
    graph = copy_graph(graph)
    optimize(graph, level, disabled=disabled, added=discovery.installed_plugins().rewrites)
    return graph


def compiled(graph: Graph, options: Options) -> Model:
    """What `ferrule.compile` makes of a graph."""
    return Model(optimized(graph, options.opt_level), options)
