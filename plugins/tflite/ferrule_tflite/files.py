"""A .tflite file: its subgraphs, their operators and their tensors."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from ferrule import InputError, ModelError, UnsupportedError
from ferrule.frontend import quoted
from ferrule_tflite import schema
from ferrule_tflite.records import EMPTY, Record, entry
from ferrule_tflite.tensors import Buffers, Tensor

CUSTOM = "CUSTOM::"
"""Goes before the name of a custom or Flex operator, which could be that of a built-in one."""


@dataclass(frozen=True)
class Operation:
    """An operator as the file has it. An operand that is left out is `None`."""

    op_type: str
    operands: list[Tensor | None]
    results: list[Tensor]
    options: dict[str, Any]


class Subgraph:
    """A list of operations, in the order that they run."""

    def __init__(self, file: File, index: int, record: Record) -> None:
        self.index, self.record, self._file = index, record, file
        self.tensors: list[Tensor] = []
        self.tensors += [
            Tensor(item, place, self.tensors, file.buffers)
            for place, item in enumerate(record["tensors"])
        ]
        self.inputs, self.outputs = (self._tensors(record[side]) for side in ("inputs", "outputs"))

    @cached_property
    def operations(self) -> list[Operation]:
        """Its operations."""
        return list(map(self._operation, self.record["operators"]))

    def _tensors(self, indices: Any) -> list[Tensor]:
        return [entry(self.tensors, index, "tensor") for index in indices.tolist()]

    def _operation(self, record: Record) -> Operation:
        op_type = entry(self._file.op_types, record["opcode_index"], "operator code")
        operands = [
            None if index == -1 else entry(self.tensors, index, "tensor")
            for index in record["inputs"].tolist()
        ]
        results = self._tensors(record["outputs"])
        return Operation(op_type, operands, results, self._options(op_type, record))

    def _options(self, op_type: str, record: Record) -> dict[str, Any]:
        """As in LiteRT, a table of another operator's options counts as none."""
        if op_type.startswith(CUSTOM):
            large = self._file.buffers.appended(record["custom_offset"], record["custom_size"])
            return {"options": (large if large.size else record["custom_options"]).tobytes()}
        if op_type not in schema.OPTIONS:
            return (record["options"] or EMPTY).options()
        number, layout = schema.OPTIONS[op_type]
        field = "options_2" if number > schema.SECOND_UNION else "options"
        is_given = record[f"{field}_type"] == number % schema.SECOND_UNION
        table: Record = (is_given and record[field]) or EMPTY
        return table.read_as(layout).options()


class File:
    """The contents of a file. Only the subgraphs that are asked for are read."""

    def __init__(self, data: bytes) -> None:
        if data[4:8] != schema.IDENTIFIER:
            raise ModelError("the file is not a TFLite model: it lacks the identifier TFL3")
        self.data, root = data, Record.root(data)
        if root["version"] != schema.VERSION:
            raise UnsupportedError(f"the file has version {root['version']} of the schema, not 3")
        self.buffers = Buffers(data, root["buffers"])
        self.op_types = list(map(_op_type, root["operator_codes"]))
        self.signatures = {item["signature_key"]: item for item in root["signature_defs"]}
        self._records: list[Record] = root["subgraphs"]
        self._subgraphs: dict[int, Subgraph] = {}

    def subgraph(self, index: int) -> Subgraph:
        """One of its subgraphs."""
        if index not in self._subgraphs:
            self._subgraphs[index] = Subgraph(self, index, entry(self._records, index, "subgraph"))
        return self._subgraphs[index]

    def entry_point(self, signature: str | None) -> Subgraph:
        """The subgraph behind a signature, or by default the first."""
        if signature is None:
            return self.subgraph(0)
        if signature not in self.signatures:
            known = ", ".join(map(quoted, self.signatures)) or "none"
            raise InputError(f"the model has no signature {quoted(signature)}; it has {known}")
        return self.subgraph(self.signatures[signature]["subgraph_index"])


def _op_type(record: Record) -> str:
    """Codes up to 127 lie in a field of one byte, and old files have only that."""
    code = max(record["builtin_code"], record["deprecated_builtin_code"])
    name = schema.OPERATORS[code] if 0 <= code < len(schema.OPERATORS) else f"BUILTIN_{code}"
    return CUSTOM + record["custom_code"] if name == "CUSTOM" else name
