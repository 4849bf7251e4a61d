"""Graphs and functions in one form, whichever way their protocol buffers spell an edge."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import tensorflow as tf

from ferrule import ModelError
from ferrule.frontend import quoted

IMPLEMENTS = "api_implements"
"""The attribute in which a function says what it computes."""


class Endpoint(NamedTuple):
    """One output of an operation."""

    operation: str
    port: int = 0

    @classmethod
    def parse(cls, tensor: str) -> Endpoint:
        """The endpoint that a graph calls `name` or `name:1`."""
        name, _, port = tensor.rpartition(":")
        return cls(name, int(port)) if name and port.isdecimal() else cls(tensor)

    def __str__(self) -> str:
        return f"{self.operation}:{self.port}"


@dataclass(frozen=True)
class Operation:
    """A node of a graph or function.

    Attributes:
        controls: The operations that must run first, though it reads nothing of them.
        attributes: `AttrValue`s by name, with the definition's defaults.
        definition: Its `OpDef`, unless neither TensorFlow nor the model has one.
        bodies: For control flow that is rebuilt from frames, what takes the place of functions.
    """

    name: str
    op: str
    inputs: Sequence[Endpoint] = ()
    controls: Sequence[str] = ()
    attributes: Mapping[str, Any] = field(default_factory=dict)
    definition: Any = None
    bodies: Sequence[Body] = ()

    def predecessors(self) -> list[str]:
        """The operations that it reads or waits for."""
        return [*(endpoint.operation for endpoint in self.inputs), *self.controls]

    def count(self, argument: Any) -> int:
        """How many tensors an input or output of its definition stands for."""
        counter = argument.number_attr or argument.type_list_attr
        if not counter:
            return 1
        if counter not in self.attributes:
            raise ModelError(f"node {quoted(self.name)} lacks its attribute {quoted(counter)}")
        value = self.attributes[counter]
        return int(value.i) if argument.number_attr else len(value.list.type)

    def output_arguments(self) -> list[Any]:
        """The output of its definition that each of its ports belongs to."""
        return [item for item in self.definition.output_arg for _ in range(self.count(item))]

    def output_types(self) -> list[int]:
        """The number of each port's element type."""
        types: list[int] = []
        for output in self.definition.output_arg:
            if output.type_list_attr:
                types += self.attributes[output.type_list_attr].list.type
            else:
                types += [output.type or self.attributes[output.type_attr].type] * self.count(
                    output
                )
        return types


@dataclass(frozen=True, eq=False)
class Body:
    """A function, a branch, or a loop's condition or step.

    Attributes:
        parameters: The names under which its operations read its arguments.
        effects: Operations that run even if no result needs them.
        shapes: By parameter, the `TensorShapeProto` that it was traced at, if that is recorded.
        implements: What a function says that it computes.
    """

    operations: Mapping[str, Operation]
    parameters: Sequence[str]
    results: Sequence[Endpoint]
    effects: Sequence[str] = ()
    shapes: Mapping[str, Any] = field(default_factory=dict)
    implements: str = ""


class Library:
    """A model's functions, and the definitions of its ops."""

    def __init__(self, functions: Iterable[Any], definitions: Iterable[Any] = ()) -> None:
        self._functions = {function.signature.name: function for function in functions}
        self._definitions = {definition.name: definition for definition in definitions}

    def __contains__(self, name: str) -> bool:
        return name in self._functions

    def graph(self, nodes: Iterable[Any]) -> dict[str, Operation]:
        """The operations of a `GraphDef`."""
        return self._operations(nodes, Endpoint.parse)

    def function(self, name: str) -> Body:
        """The body of a function. As in TensorFlow, all of its stateful operations run."""
        if name not in self._functions:
            raise ModelError(f"the model calls the function {quoted(name)}, but does not hold it")
        function = self._functions[name]
        producers = {node.name: self._operation(node) for node in function.node_def}
        parse = functools.partial(_function_endpoint, producers)
        operations = self._operations(function.node_def, parse)
        stateful = [
            item.name for item in producers.values() if getattr(item.definition, "is_stateful", 0)
        ]
        return Body(
            operations,
            [argument.name for argument in function.signature.input_arg],
            [parse(function.ret.get(item.name, "")) for item in function.signature.output_arg],
            [*sorted(function.control_ret.values()), *stateful],
            dict(_traced_shapes(function)),
            function.attr[IMPLEMENTS].s.decode(errors="replace")
            if IMPLEMENTS in function.attr
            else "",
        )

    def _operations(
        self, nodes: Iterable[Any], parse: Callable[[str], Endpoint]
    ) -> dict[str, Operation]:
        operations: dict[str, Operation] = {}
        for node in nodes:
            if node.name in operations:
                raise ModelError(f"two nodes are called {quoted(node.name)}")
            inputs = [parse(name) for name in node.input if not name.startswith("^")]
            controls = [name[1:] for name in node.input if name.startswith("^")]
            operations[node.name] = self._operation(node, inputs, controls)
        return operations

    def _operation(
        self, node: Any, inputs: Sequence[Endpoint] = (), controls: Sequence[str] = ()
    ) -> Operation:
        if node.op in self._functions:
            definition = self._functions[node.op].signature
        else:
            definition = _registered(node.op) or self._definitions.get(node.op)
        attributes = {**dict(_defaults(definition)), **node.attr}
        return Operation(node.name, node.op, inputs, controls, attributes, definition)


@functools.lru_cache(maxsize=2048)
def _registered(op: str) -> Any:
    try:
        return tf.Graph().op_def_for_type(op)
    except (RuntimeError, tf.errors.NotFoundError):
        return None


def _traced_shapes(function: Any) -> Iterator[tuple[str, Any]]:
    for index, argument in enumerate(function.signature.input_arg):
        recorded = function.arg_attr[index].attr["_output_shapes"].list.shape
        if recorded and argument.type not in (tf.resource, tf.variant):
            yield argument.name, recorded[0]


def _defaults(definition: Any) -> Iterator[tuple[str, Any]]:
    for attribute in definition.attr if definition else ():
        if attribute.HasField("default_value"):
            yield attribute.name, attribute.default_value


def _function_endpoint(producers: Mapping[str, Operation], tensor: str) -> Endpoint:
    """A function names its arguments bare, and any other tensor as `node:output:index`."""
    name, _, rest = tensor.partition(":")
    output, _, index = rest.partition(":")
    producer = producers.get(name)
    if producer is None or producer.definition is None:
        return Endpoint(name, int(index or 0))
    outputs = [argument.name for argument in producer.output_arguments()]
    if output not in outputs:
        raise ModelError(f"node {quoted(name)} has no output {quoted(output)}")
    return Endpoint(name, outputs.index(output) + int(index or 0))
