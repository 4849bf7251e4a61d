"""Converting an operator by the function body that its schema in the installed `onnx` defines."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from onnx import AttributeProto, FunctionProto, NodeProto, defs, helper, numpy_helper

from ferrule import ModelError, UnsupportedError
from ferrule.frontend import Context, quoted
from ferrule.ir import Value
from ferrule_onnx.declarations import write_type
from ferrule_onnx.graphs import GraphReader, Scope
from ferrule_onnx.opsets import NEWEST_OPSET, unqualify


def expand_schema_function(
    context: Context, inputs: Sequence[Value | None], attributes: Mapping[str, object]
) -> list[Value]:
    """Import the body of `context.node`'s operator for these inputs and attributes."""
    domain, name = unqualify(context.node.op_type)
    version = context.node.version or 1
    schema, reader = _schema(domain, name, version), GraphReader()
    opsets = {"": NEWEST_OPSET, domain: version}
    arguments = _arguments(schema, attributes, reader, Scope(opsets))
    wanted = [context.wants(index) for index in range(len(context.node.outputs))]
    function = _function(schema, version, inputs, wanted, arguments)
    body = reader.body(function, wanted, Scope(opsets, arguments))
    while len(inputs) > len(body.inputs) and inputs[-1] is None:
        inputs = inputs[:-1]
    return context.inline(body, *inputs)


def _schema(domain: str, name: str, version: int) -> defs.OpSchema:
    if version <= defs.C.schema_version_map().get(domain, (0, 0))[1]:
        try:
            return defs.get_schema(name, version, domain)
        except defs.SchemaError:
            pass
    raise UnsupportedError(f"the installed onnx package does not define it at version {version}")


def _arguments(
    schema: defs.OpSchema, attributes: Mapping[str, object], reader: GraphReader, scope: Scope
) -> dict[str, object]:
    """A node's attributes, held to its schema and completed by the defaults there."""
    declared = schema.attributes
    for name in attributes.keys() - declared.keys():
        raise UnsupportedError(f"its definition does not read the attribute {quoted(name)}")
    for name, attribute in declared.items():
        if attribute.required and name not in attributes:
            raise ModelError(f"it lacks its attribute {name!r}")
    defaults = [item.default_value for item in declared.values() if item.default_value.type]
    return {**reader.attributes(defaults, scope), **attributes}


def _function(
    schema: defs.OpSchema,
    version: int,
    inputs: Sequence[Value | None],
    wanted: Sequence[bool],
    arguments: Mapping[str, object],
) -> FunctionProto:
    if versions := schema.context_dependent_function_opset_versions:  # type: ignore[attr-defined]
        serialized = schema.get_context_dependent_function_with_opset_version(  # type: ignore[attr-defined]
            _nearest(versions, version),
            _call(schema, inputs, wanted, arguments).SerializeToString(),
            [write_type(None if x is None else x.type).SerializeToString() for x in inputs],
        )
    elif versions := schema.function_opset_versions:  # type: ignore[attr-defined]
        serialized = schema.get_function_with_opset_version(_nearest(versions, version))  # type: ignore[attr-defined]
    else:
        serialized = b""
    if not serialized:
        raise UnsupportedError("the installed onnx package gives it no body for these operands")
    return FunctionProto.FromString(serialized)


def _nearest(versions: Sequence[int], version: int) -> int:
    """Which body to take. All mean the same, but each is written in the operators of its opset."""
    return max((item for item in versions if item <= version), default=min(versions))


def _call(
    schema: defs.OpSchema,
    inputs: Sequence[Value | None],
    wanted: Sequence[bool],
    arguments: Mapping[str, object],
) -> NodeProto:
    """The node again, as the schema needs it in order to write a body."""
    return NodeProto(
        op_type=schema.name,
        domain=schema.domain,
        input=["" if value is None else f"input{index}" for index, value in enumerate(inputs)],
        output=[f"output{index}" if is_wanted else "" for index, is_wanted in enumerate(wanted)],
        attribute=[_write_attribute(schema, name, item) for name, item in arguments.items()],
    )


def _write_attribute(schema: defs.OpSchema, name: str, item: object) -> AttributeProto:
    value = numpy_helper.from_array(item) if isinstance(item, np.ndarray) else item
    type_: Any = schema.attributes[name].type.value  # type: ignore[attr-defined]
    try:
        return helper.make_attribute(name, value, attr_type=type_)
    except (TypeError, ValueError):
        raise ModelError(f"its attribute {name!r} is not of the type that it should be") from None
