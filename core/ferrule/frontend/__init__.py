"""What a frontend plugin is written against. `docs/writing-a-frontend.md` is the guide."""

from ferrule.errors import printable, quoted
from ferrule.frontend.converters import Converter, ConverterMap
from ferrule.frontend.driver import Context, Subgraph
from ferrule.frontend.plugin import Frontend, ReadOptions, hookimpl
from ferrule.frontend.shapes import input_types
from ferrule.frontend.source import (
    Argument,
    Reference,
    SourceGraph,
    SourceInput,
    SourceModel,
    SourceNode,
)

__all__ = [
    "Argument",
    "Context",
    "Converter",
    "ConverterMap",
    "Frontend",
    "ReadOptions",
    "Reference",
    "SourceGraph",
    "SourceInput",
    "SourceModel",
    "SourceNode",
    "Subgraph",
    "hookimpl",
    "input_types",
    "printable",
    "quoted",
]
