"""An ordinary operation as its converter gets it, which `converters/__init__.py` describes."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import tensorflow as tf

from ferrule import ModelError, UnsupportedError
from ferrule.frontend import Argument, Reference, SourceNode, quoted
from ferrule_tensorflow.operations import Operation
from ferrule_tensorflow.tensors import decode_attribute

Parts = tuple[str, ...]
"""The source tensors that stand for one of TensorFlow's.

A list has two, its items and its length, and a table its keys and its values. Any other has one.
"""

_HINTS = frozenset({"use_cudnn_on_gpu", "grad_a", "grad_b", "grad_x", "grad_y"})
_MAX_OUTPUTS_OF_AN_UNKNOWN_OP = 64


def part_counts(operation: Operation) -> list[int]:
    """How many parts each output has. TensorFlow 1 passes a list along as its "flow"."""
    if operation.definition is None:
        return [1] * _MAX_OUTPUTS_OF_AN_UNKNOWN_OP
    makes_lists = "TensorList" in operation.op or operation.op.startswith("TensorArray")
    return [
        2 if makes_lists and (output.type == tf.variant or output.name.startswith("flow")) else 1
        for output in operation.output_arguments()
    ]


def source_node(
    operation: Operation, name: str, inputs: Sequence[Parts], outputs: Sequence[Parts]
) -> SourceNode:
    """The node for an operation. One that cannot be decoded gets a type that has no converter."""
    op_type, attributes = operation.op, {}
    if op_type == "Placeholder" and operation.attributes["dtype"].type == tf.resource:
        return SourceNode(name, "VarHandleOp", [], flatten(outputs))  # one that a function captured
    try:
        attributes = _attributes(operation)
    except UnsupportedError as error:
        op_type = f"{op_type} ({error})"
    return SourceNode(name, op_type, _operands(operation, inputs), flatten(outputs), attributes)


def flatten(tensors: Sequence[Parts]) -> list[str]:
    """The parts of several tensors, one after the other."""
    return list(itertools.chain.from_iterable(tensors))


def _attributes(operation: Operation) -> dict[str, object]:
    implied = {
        name
        for argument in (operation.definition.input_arg if operation.definition else ())
        for name in (argument.type_attr, argument.number_attr, argument.type_list_attr)
    }
    return {
        name: decode_attribute(value)
        for name, value in operation.attributes.items()
        if not (name.startswith("_") or name in implied or name in _HINTS)
    }


def _operands(operation: Operation, inputs: Sequence[Parts]) -> list[str | Argument]:
    if operation.definition is None:
        return list(map(_operand, inputs))
    arguments = operation.definition.input_arg
    counts = list(map(operation.count, arguments))
    if sum(counts) != len(inputs):
        raise ModelError(
            f"node {quoted(operation.name)} has {len(inputs)} inputs, but needs {sum(counts)}"
        )
    remaining = iter(inputs)
    return [
        _references(flatten(list(itertools.islice(remaining, count))))
        if argument.number_attr or argument.type_list_attr
        else _operand(next(remaining))
        for argument, count in zip(arguments, counts, strict=True)
    ]


def _operand(parts: Parts) -> str | Argument:
    return parts[0] if len(parts) == 1 else _references(parts)


def _references(names: Sequence[str]) -> Argument:
    return Argument(tuple(map(Reference, names)))
