"""What a frontend plugin is written against. `docs/writing-a-frontend.md` is the guide."""

from ferrule.errors import printable, quoted
from ferrule.frontend.attributes import Framework, Snapshot
from ferrule.frontend.converters import Converter, ConverterMap, choose
from ferrule.frontend.driver import Context, Subgraph
from ferrule.frontend.example import Example
from ferrule.frontend.plugin import Frontend, ReadOptions, hookimpl
from ferrule.frontend.rehearsal import Rehearsal
from ferrule.frontend.resizing import SizeGuards, traced_values
from ferrule.frontend.schedule import captured_names, needed_nodes
from ferrule.frontend.screening import screen_file
from ferrule.frontend.shapes import input_types
from ferrule.frontend.source import (
    Argument,
    Reference,
    SourceGraph,
    SourceInput,
    SourceModel,
    SourceNode,
)
from ferrule.frontend.swallowing import no_swallowed_errors
from ferrule.frontend.trees import Trees

__all__ = [
    "Argument",
    "Context",
    "Converter",
    "ConverterMap",
    "Example",
    "Framework",
    "Frontend",
    "ReadOptions",
    "Reference",
    "Rehearsal",
    "SizeGuards",
    "Snapshot",
    "SourceGraph",
    "SourceInput",
    "SourceModel",
    "SourceNode",
    "Subgraph",
    "Trees",
    "captured_names",
    "choose",
    "hookimpl",
    "input_types",
    "needed_nodes",
    "no_swallowed_errors",
    "printable",
    "quoted",
    "screen_file",
    "traced_values",
]
