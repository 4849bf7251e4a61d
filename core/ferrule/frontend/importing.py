"""`import_model`: from any source to a `Graph`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import ferrule.format
from ferrule.errors import InputError, UnsupportedError, quoted
from ferrule.frontend.narrowing import narrow
from ferrule.frontend.plugin import ReadOptions, Shapes
from ferrule.frontend.reading import read_source
from ferrule.frontend.shapes import input_types
from ferrule.frontend.source import SourceInput
from ferrule.frontend.state import StateOption, apart_from, chosen_state
from ferrule.ir import UNKNOWN, Builder, Dim, Graph, dims, require
from ferrule.ir.copying import copy_graph
from ferrule.ir.types import dims_of, tensors_in


def import_model(
    source: object,
    *,
    frontend: str | None = None,
    example: Sequence[object] | Mapping[str, object] | None = None,
    shapes: Shapes | None = None,
    trust: bool = False,
    outputs: Sequence[str] | None = None,
    frontend_options: Mapping[str, str] | None = None,
    state: StateOption = None,
) -> Graph:
    """Read a model into a typed graph that is not yet optimised.

    Args:
        source: A path, bytes, a framework's own object, or a `Graph`, which is copied.
            In a `Graph` or a .ferrule file, `shapes` may pin or rename only sizes that are free.
        frontend: A frontend's name. By default the plugins recognise the source.
        example: Inputs, for a source that must be traced.
        shapes: Shapes by input name or glob. An int pins a dimension, a string frees it under
            that name, and `None` frees it unnamed.
        trust: Whether a file may be read even if that means running code in it.
        outputs: Names of source tensors to return instead of the model's outputs.
        frontend_options: Options that only the source's frontend knows; its page lists them.
        state: Inputs that are fed by outputs of the call before, as in `{"h": "hn"}`. With "auto",
            what the source keeps between calls, and a key-value cache that has the usual names.
    """
    if frontend is None and ferrule.format.is_saved(source):
        source = ferrule.format.read(source).graph
    if isinstance(source, Graph):
        if frontend_options:
            raise InputError(
                "a graph or a .ferrule file has no frontend to take `frontend_options`"
            )
        options = ReadOptions(example, {} if shapes is None else shapes, outputs, state=state)
        return _reimport(source, options)
    return read_source(
        source,
        frontend=frontend,
        example=example,
        shapes=shapes,
        trust=trust,
        outputs=outputs,
        frontend_options=frontend_options,
        state=state,
    ).convert()


def _reimport(graph: Graph, options: ReadOptions) -> Graph:
    declared = {name: SourceInput(value.type) for name, value in graph.inputs.items()}
    copy = copy_graph(graph, list(input_types(declared, options.shapes, list(declared)).values()))
    _keep_assumptions(graph, copy)
    copy.state = chosen_state(options.state, graph.state, graph.inputs, graph.outputs)
    for state in copy.state:
        state.check(copy.inputs, copy.outputs)
    if options.outputs is not None:
        copy.state, fed_back = apart_from(options.outputs, copy.state)
        given = copy.outputs
        Builder(copy).outputs(
            {new: given[old] for new, old in fed_back.items() if new not in given}
        )
        narrow(copy, [*options.outputs, *fed_back])
    return copy


def _keep_assumptions(graph: Graph, copy: Graph) -> None:
    """Fixed sizes may be in a graph's constants, and sizes of one name stand for each other."""
    first: dict[Dim, tuple[Dim, str]] = {}
    for (name, old), new in zip(graph.inputs.items(), copy.inputs.values(), strict=True):
        if len(tensors_in(old.type)) > 1:  # it had neither a rank nor sizes
            continue
        for was, now in zip(dims_of(old.type), dims_of(new.type), strict=True):
            if isinstance(was, int) and now != was:
                raise UnsupportedError(
                    f"input {quoted(name)} was imported as {old.type}, and its size {was} is built "
                    "into the graph; give `shapes` when the source is imported"
                )
            if was is not UNKNOWN and not isinstance(was, int):
                other, owner = first.setdefault(was, (now, name))
                names = f"{quoted(owner)} and {quoted(name)}".replace("{", "{{").replace("}", "}}")
                with Builder(copy):
                    message = f"inputs {names} must share a size, but have {{}} and {{}}"
                    require(dims.equal(other, now), message, other, now)
