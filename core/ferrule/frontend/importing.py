"""`import_model`: from any source to a `Graph`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from ferrule.errors import InputError
from ferrule.frontend.plugin import ReadOptions, Shapes
from ferrule.frontend.reading import read_source
from ferrule.frontend.shapes import input_types
from ferrule.frontend.source import SourceInput
from ferrule.ir import Graph, Signature
from ferrule.ir.copying import copy_graph


def import_model(
    source: object,
    *,
    frontend: str | None = None,
    example: Sequence[object] | Mapping[str, object] | None = None,
    shapes: Shapes | None = None,
    trust: bool = False,
    outputs: Sequence[str] | None = None,
    frontend_options: Mapping[str, str] | None = None,
) -> Graph:
    """Read a model into a typed graph that is not yet optimised.

    Args:
        source: A path, bytes, a framework's own object, or a `Graph`, which is copied.
        frontend: A frontend's name. By default the plugins recognise the source.
        example: Inputs, for a source that must be traced.
        shapes: Shapes by input name or glob. An int pins a dimension, a string frees it under
            that name, and `None` frees it unnamed.
        trust: Whether a file may be read even if that means running code in it.
        outputs: Names of source tensors to return instead of the model's outputs.
        frontend_options: Options that only the source's frontend knows; its page lists them.
    """
    if isinstance(source, Graph):
        return _reimport(source, ReadOptions(example, {} if shapes is None else shapes, outputs))
    return read_source(
        source,
        frontend=frontend,
        example=example,
        shapes=shapes,
        trust=trust,
        outputs=outputs,
        frontend_options=frontend_options,
    ).convert()


def _reimport(graph: Graph, options: ReadOptions) -> Graph:
    declared = {name: SourceInput(value.type) for name, value in graph.inputs.items()}
    copy = copy_graph(graph, list(input_types(declared, options.shapes, list(declared)).values()))
    if options.outputs is not None:
        values = (
            {value.name: value for node in copy.body for value in node.outputs}
            | copy.inputs
            | copy.outputs
        )
        if unknown := [name for name in options.outputs if not name or name not in values]:
            raise InputError(
                f"`outputs` has {unknown[0]!r}, but the graph has no value of that name"
            )
        copy.output_names = list(dict.fromkeys(options.outputs))
        copy.body.results = [values[name] for name in copy.output_names]
        copy.signature = Signature.flat(
            copy.inputs, copy.output_names, graph.signature.frontend if graph.signature else None
        )
    return copy
