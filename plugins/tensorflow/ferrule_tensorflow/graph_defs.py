"""Frozen graphs, whose placeholders are the inputs and whose unread tensors are the outputs."""

from __future__ import annotations

import functools
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import tensorflow as tf
from google.protobuf import message, text_format

from ferrule import InputError, ModelError
from ferrule.frontend import ReadOptions, SourceInput, printable, quoted
from ferrule.ir import Signature
from ferrule_tensorflow.frames import rebuild_control_flow
from ferrule_tensorflow.nodes import part_counts
from ferrule_tensorflow.operations import Endpoint, Library, Operation
from ferrule_tensorflow.programs import Input, Program, declared_input
from ferrule_tensorflow.tensors import Sizes, decode_shape

_PLACEHOLDERS = ("Placeholder", "PlaceholderV2")
_NEVER_OUTPUTS = (*_PLACEHOLDERS, "PlaceholderWithDefault", "Const")
_FIRST_VERSION_WITH_SCALAR_PLACEHOLDERS = 22


def parse(proto: Any, source: Path | bytes, *, is_text: bool) -> Any:
    """Fill a protocol buffer from a file or its bytes."""
    content = source.read_bytes() if isinstance(source, Path) else source
    try:
        if is_text:
            return text_format.Parse(content.decode("utf-8-sig"), proto)
        proto.ParseFromString(content)
    except (message.DecodeError, text_format.ParseError, UnicodeDecodeError) as error:
        name = printable(source.name) if isinstance(source, Path) else "the model"
        raise ModelError(
            f"{name} is damaged, or is not a {proto.DESCRIPTOR.name}: {printable(str(error)[:200])}"
        ) from None
    return proto


def graph_program(graph_def: Any, options: ReadOptions) -> Program:
    """A `GraphDef`. Any other node than a placeholder is an input if `shapes` names it."""
    library = Library(graph_def.library.function)
    operations = library.graph(graph_def.node)
    outputs = {
        str(endpoint).removesuffix(":0"): endpoint
        for endpoint in (_unread(operations) if options.outputs is None else ())
    }
    if not outputs and options.outputs is None:
        raise ModelError("the graph has no node that looks like an output; name one in `outputs`")
    fed = [name for name in options.shapes if name in operations]
    _require_outside_control_flow(operations, fed)
    unused = _cut_off(operations, outputs.values(), fed) if outputs else set()
    inputs = {
        name: Input(name, _declared(item, graph_def))
        for name, item in operations.items()
        if name in fed or (_is_input(item) and name not in unused)
    }
    runner = functools.partial(_run, graph_def)
    signature = Signature.flat(inputs, outputs, "tensorflow")
    return Program(operations, library, inputs, outputs, runner, signature)


def _is_input(operation: Operation) -> bool:
    """A placeholder is, unless it is a variable's handle or was left behind by freezing."""
    if operation.op not in _PLACEHOLDERS:
        return False
    is_handle = operation.attributes["dtype"].type == tf.resource.as_datatype_enum
    return not is_handle and not operation.name.startswith("unused_control_flow_input")


def _require_outside_control_flow(operations: Mapping[str, Operation], fed: Iterable[str]) -> None:
    inner = {name for name in fed if operations[name].op not in _PLACEHOLDERS}
    if inner and (within := inner & rebuild_control_flow(operations)[1]):
        raise InputError(f"`shapes` has {quoted(min(within))}, which is within a branch or loop")


def _cut_off(
    operations: Mapping[str, Operation], outputs: Iterable[Endpoint], fed: Collection[str]
) -> set[str]:
    """The operations that the outputs need only by way of those that are fed."""
    ends = [output.operation for output in outputs]
    return _ancestors(operations, fed, ()) - _ancestors(operations, ends, fed)


def _ancestors(
    operations: Mapping[str, Operation], ends: Iterable[str], stops: Collection[str]
) -> set[str]:
    found, waiting = set(), list(ends)
    while waiting:
        if (name := waiting.pop()) in operations and name not in found:
            found.add(name)
            waiting += [] if name in stops else operations[name].predecessors()
    return found


def _declared(operation: Operation, graph_def: Any) -> SourceInput:
    if operation.op in (*_PLACEHOLDERS, "PlaceholderWithDefault"):
        return declared_input(operation.attributes["dtype"].type, _sizes(operation, graph_def))
    if part_counts(operation) != [1]:
        raise InputError(
            f"`shapes` has {quoted(operation.name)}, but only a node "
            "that is known to give one tensor can become an input"
        )
    return declared_input(operation.output_types()[0], None)


def _sizes(placeholder: Operation, graph_def: Any) -> Sizes | None:
    """Old graphs write an unknown shape as a scalar's. Some record a better one beside it."""
    sizes = decode_shape(placeholder.attributes["shape"].shape)
    if sizes == () and 0 < graph_def.versions.producer < _FIRST_VERSION_WITH_SCALAR_PLACEHOLDERS:
        sizes = None
    recorded = placeholder.attributes.get("_output_shapes")
    if sizes is None and recorded is not None and recorded.list.shape:
        return decode_shape(recorded.list.shape[0])
    return sizes


def _unread(operations: Mapping[str, Operation]) -> Iterator[Endpoint]:
    """The tensors of operations that nothing follows, but for the loose ends of control flow."""
    followed = {name for operation in operations.values() for name in operation.predecessors()}
    rebuilt, conditional = rebuild_control_flow(operations)
    loops = {
        name: rebuilt[name].inputs[0].operation
        for name, operation in operations.items()
        if operation.op == "Exit"
    }
    followed_loops = {loop for name, loop in loops.items() if name in followed}
    followed.update(name for name, loop in loops.items() if loop in followed_loops)
    for name, operation in operations.items():
        if name in followed or name in conditional or operation.op in _NEVER_OUTPUTS:
            continue
        counts = part_counts(operation)
        if operation.definition is None or operation.op.startswith(("FusedBatchNorm", "Merge")):
            counts = counts[:1]  # the rest are by-products
        yield from (Endpoint(name, port) for port, count in enumerate(counts) if count == 1)


def plain_session(graph: Any) -> Any:
    """A session that runs a graph as it is written."""
    config = tf.compat.v1.ConfigProto(allow_soft_placement=True)
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    return tf.compat.v1.Session(graph=graph, config=config)


def _run(graph_def: Any, feeds: Mapping[str, Any], fetches: Sequence[str]) -> Sequence[Any]:
    with tf.Graph().as_default() as graph:
        tf.graph_util.import_graph_def(graph_def, name="")
    with plain_session(graph) as session:
        return list(session.run(list(fetches), feeds))
