"""The listing that `print(graph)` shows."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Iterator

import numpy as np

from ferrule.errors import printable
from ferrule.ir import dims
from ferrule.ir.dtypes import dtype_name
from ferrule.ir.nodes import Block, Node, Value
from ferrule.ir.state import State

_MAX_ELEMENTS_SHOWN = 6
_INDENT = "  "


def listing(name: str, body: Block, output_names: Iterable[str], state: Iterable[State]) -> str:
    """One line per node: its results and their types, its op, and where it came from."""
    printer = _Printer(body.parameters)
    lines = [f"graph {printable(name)}({printer.declare(body.parameters)}):"]
    inputs = {value.name: value for value in body.parameters}
    for item in state:
        taken = printer.declare([inputs[item.input]]) if item.input in inputs else "?"
        first = (
            "zeros"
            if item.first is None
            else literal_text(Value.literal(item.first, item.first.dtype))
        )
        lines.append(f"{_INDENT}state {taken} = {first}, then {printable(item.output)}")
    lines += printer.block(body, _INDENT)
    outputs = zip(output_names, body.results, strict=True)
    returned = (f"{printable(key)}={printer.operand(value)}" for key, value in outputs)
    return "\n".join([*lines, f"{_INDENT}return {', '.join(returned)}"])


class _Printer:
    def __init__(self, inputs: Iterable[Value]) -> None:
        self._names = {value: f"%{printable(value.name)}" for value in inputs}
        self._taken = set(self._names.values())
        self._count = 0

    def declare(self, values: Iterable[Value]) -> str:
        return ", ".join(f"{self.operand(value)}: {value.type}" for value in values)

    def operand(self, value: Value) -> str:
        if value.is_literal:
            return literal_text(value)
        while value not in self._names:
            if f"%{self._count}" not in self._taken:
                self._names[value] = f"%{self._count}"
            self._count += 1
        return self._names[value]

    def block(self, block: Block, indent: str) -> Iterator[str]:
        for node in block:
            yield indent + self._node(node)
            for region in node.regions:
                inner = indent + 2 * _INDENT
                yield f"{indent}{_INDENT}region({self.declare(region.parameters)}):"
                yield from self.block(region, inner)
                yield f"{inner}yield {', '.join(map(self.operand, region.results))}"
        for check in block.checks.values():
            yield f"{indent}# unless {check.condition}: {check.explain(check.dims())}"

    def _node(self, node: Node) -> str:
        arguments = [self.operand(value) for value in node.inputs]
        for field in dataclasses.fields(node.op):
            attribute = getattr(node.op, field.name)
            if field.repr and attribute != field.default:
                arguments.append(f"{field.name}={attribute_text(attribute)}")
        results = self.declare(node.outputs) or ", ".join(map(str, node.binds))
        origin = f"  # {printable(node.origins[0].name)}" if node.origins else ""
        return f"{results} = {node.op.mnemonic}({', '.join(arguments)}){origin}"


def attribute_text(attribute: object) -> str:
    """An attribute of an op as listings show it."""
    if isinstance(attribute, tuple):
        return f"[{', '.join(map(attribute_text, attribute))}]"
    return dtype_name(attribute) if isinstance(attribute, np.dtype) else printable(str(attribute))


def literal_text(value: Value) -> str:
    """A literal as listings show it: its elements if they are few, or else its name and type."""
    small = value.rank <= 1 and dims.bounds(value.size)[1] <= _MAX_ELEMENTS_SHOWN
    elements = value.elements({}) if small else None
    if elements is None:
        return f"<{printable(value.name or 'constant')}: {value.type}>"
    shown = ", ".join(
        printable(repr(item) if isinstance(item, str) else str(item)) for item in elements.flat
    )
    return f"[{shown}]" if value.rank else shown
