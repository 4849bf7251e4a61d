"""What a frontend plugin is written against. `docs/writing-a-frontend.md` is the guide."""

from typing import TYPE_CHECKING

from ferrule.errors import printable, quoted
from ferrule.format import is_saved
from ferrule.frontend.bulk import BulkReader
from ferrule.frontend.converters import Converter, ConverterMap, choose
from ferrule.frontend.driver import Context, Subgraph
from ferrule.frontend.plugin import Frontend, ReadOptions, hookimpl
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
from ferrule.lazy import lazy_names

# These are imported on first use, as a frontend that only reads a file needs none of them.
_HOMES = {
    "Cell": "ferrule.frontend.tracing.cells",
    "Example": "ferrule.frontend.example",
    "FileVersions": "ferrule.frontend.versions",
    "Framework": "ferrule.frontend.tracing.framework",
    "KeptStateError": "ferrule.frontend.tracing.rehearsal",
    "Rehearsal": "ferrule.frontend.tracing.rehearsal",
    "SizeGuards": "ferrule.frontend.resizing",
    "Snapshot": "ferrule.frontend.tracing.snapshot",
    "Trees": "ferrule.frontend.trees",
    "Unknown": "ferrule.frontend.tracing.unknown",
    "Watch": "ferrule.frontend.tracing.watch",
    "evaluate_source": "ferrule.frontend.offering",
    "needed_state": "ferrule.frontend.offering",
    "silenced": "ferrule.frontend.tracing.silence",
    "traced_values": "ferrule.frontend.resizing",
    "with_state": "ferrule.frontend.offering",
}

if TYPE_CHECKING:
    from ferrule.frontend.example import Example
    from ferrule.frontend.offering import evaluate_source, needed_state, with_state
    from ferrule.frontend.resizing import SizeGuards, traced_values
    from ferrule.frontend.tracing.cells import Cell
    from ferrule.frontend.tracing.framework import Framework
    from ferrule.frontend.tracing.rehearsal import KeptStateError, Rehearsal
    from ferrule.frontend.tracing.silence import silenced
    from ferrule.frontend.tracing.snapshot import Snapshot
    from ferrule.frontend.tracing.unknown import Unknown
    from ferrule.frontend.tracing.watch import Watch
    from ferrule.frontend.trees import Trees
    from ferrule.frontend.versions import FileVersions
else:
    __getattr__, __dir__ = lazy_names(globals(), _HOMES)

__all__ = [
    "Argument",
    "BulkReader",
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
