"""What a frontend plugin is written against. `docs/writing-a-frontend.md` is the guide."""

from ferrule.errors import printable, quoted
from ferrule.format import is_saved
from ferrule.frontend.converters import Converter, ConverterMap, choose
from ferrule.frontend.driver import Context, Subgraph
from ferrule.frontend.example import Example
from ferrule.frontend.offering import evaluate_source, needed_state, with_state
from ferrule.frontend.plugin import Frontend, ReadOptions, hookimpl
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
from ferrule.frontend.state import state_pairs
from ferrule.frontend.tracing.cells import Cell
from ferrule.frontend.tracing.framework import Framework
from ferrule.frontend.tracing.rehearsal import KeptStateError, Rehearsal
from ferrule.frontend.tracing.silence import silenced
from ferrule.frontend.tracing.snapshot import Snapshot
from ferrule.frontend.tracing.unknown import Unknown
from ferrule.frontend.tracing.watch import Watch
from ferrule.frontend.trees import Trees
from ferrule.frontend.versions import FileVersions

__all__ = [
    "Argument",
    "Cell",
    "Context",
    "Converter",
    "ConverterMap",
    "Example",
    "FileVersions",
    "Framework",
    "Frontend",
    "KeptStateError",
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
    "Unknown",
    "Watch",
    "captured_names",
    "choose",
    "evaluate_source",
    "hookimpl",
    "input_types",
    "is_saved",
    "needed_nodes",
    "needed_state",
    "printable",
    "quoted",
    "screen_file",
    "silenced",
    "state_pairs",
    "traced_values",
    "with_state",
]
