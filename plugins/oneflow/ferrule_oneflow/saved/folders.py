"""Reading what `flow.save(graph, folder)` writes, with no OneFlow and no protobuf."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from ferrule import ModelError
from ferrule.frontend import FileVersions, SourceNode, quoted, screen_file
from ferrule.ir import TensorType, as_dtype
from ferrule_oneflow.element_types import element_type
from ferrule_oneflow.jobs import Job, Sizes, tensor_name
from ferrule_oneflow.ports import Place
from ferrule_oneflow.saved import mlir
from ferrule_oneflow.saved.variables import SavedVariables, file_within

_BOOKKEEPING = frozenset(
    (
        *("op_name", "op_type_name", "scope_symbol_id", "output_lbns"),
        *("device_name", "device_tag", "hierarchy", "parallel"),
        *("operand_segment_sizes", "result_segment_sizes"),
    )
)
_JOB_NAMES = {"add_n2": "add_n", "normalization_infer": "normalization"}
"""Special cases that only the MLIR dialect has."""
_ELEMENTS = {
    "f16": "float16",
    "f32": "float32",
    "f64": "float64",
    "si32": "int32",
    "si64": "int64",
    "ui8": "uint8",
}
"""`si8` is not among them, since it stands for booleans too."""


def read_folder(folder: Path) -> tuple[Job, list[Place], list[Place]]:
    """The job, and the places of its inputs and of its outputs."""
    reader = _Reader()
    versions = FileVersions([folder / "model.mlir", *folder.glob("*/meta"), *folder.glob("*/out")])
    with versions.reading():
        text = _text(folder)
    for operation in mlir.parse(text):
        reader.add(operation)
    inputs, outputs = sorted(reader.inputs), sorted(reader.outputs)
    job = Job(
        dict(reader.inputs[place] for place in inputs),
        reader.nodes,
        [reader.outputs[place] for place in outputs],
        SavedVariables(folder, reader.variables, versions),
        reader.shapes,
    )
    return job, inputs, outputs


def _text(folder: Path) -> str:
    try:
        screen_file(path := file_within(folder, "model.mlir"))
        return path.read_text(encoding="utf-8-sig")
    except FileNotFoundError:
        raise ModelError(
            "the folder has no model.mlir. `flow.save(graph, folder)` writes one for a compiled "
            "nn.Graph. A state dict has no model in it: load it into its module and pass that"
        ) from None
    except (OSError, UnicodeDecodeError) as error:
        raise ModelError(f"cannot read model.mlir: {error}") from None


class _Reader:
    def __init__(self) -> None:
        self.inputs: dict[Place, tuple[str, TensorType]] = {}
        self.outputs: dict[Place, str] = {}
        self.variables: dict[str, TensorType] = {}
        self.nodes: list[SourceNode] = []
        self.shapes: dict[str, Sizes] = {}
        self._tensors: dict[str, str] = {}

    def add(self, operation: mlir.Operation) -> None:
        name = operation.attributes.get("op_name")
        if not isinstance(name, str):
            raise ModelError(f"{quoted(operation.results[0])} in model.mlir has no op_name")
        match operation.op_type:
            case "input":
                _put(self.inputs, name, (tensor_name(name), _declared(operation)))
            case "variable":
                self.variables[name] = _declared(operation)
            case "output":
                operands = self._operands(operation)
                if len(operands) != 1 or operands[0] is None:
                    raise ModelError(f"the output {quoted(name)} does not have one operand")
                _put(self.outputs, name, operands[0])
            case _:
                self.nodes.append(self._node(name, operation))
        for index, value in enumerate(operation.results):
            if value in self._tensors or tensor_name(name, index) in self.shapes:
                raise ModelError(f"model.mlir defines {quoted(value)} or {quoted(name)} twice")
            self._tensors[value] = tensor_name(name, index)
            self.shapes[self._tensors[value]] = operation.result_types[index][0]

    def _node(self, name: str, operation: mlir.Operation) -> SourceNode:
        return SourceNode(
            name,
            _JOB_NAMES.get(operation.op_type, operation.op_type),
            self._operands(operation),
            [tensor_name(name, index) for index in range(len(operation.results))],
            {key: item for key, item in operation.attributes.items() if key not in _BOOKKEEPING},
            result_types=[
                TensorType(as_dtype(_ELEMENTS[element]), shape) if element in _ELEMENTS else None
                for shape, element in operation.result_types
            ],
        )

    def _operands(self, operation: mlir.Operation) -> list[str | None]:
        """With `None` for each optional one that is left out."""
        for value in operation.operands:
            if value not in self._tensors:
                raise ModelError(f"model.mlir uses {quoted(value)} before anything defines it")
        given = [self._tensors[value] for value in operation.operands]
        counts = operation.attributes.get("operand_segment_sizes", (1,) * len(given))
        if not isinstance(counts, tuple) or not set(counts) <= {0, 1} or sum(counts) != len(given):
            raise ModelError(
                f"the operands of {quoted(operation.results[0])} do not fit its segment sizes"
            )
        waiting = iter(given)
        return [next(waiting) if count else None for count in counts]


def _declared(operation: mlir.Operation) -> TensorType:
    if "data_type" not in operation.attributes:
        raise ModelError(f"{quoted(operation.results[0])} in model.mlir has no data_type")
    return TensorType(element_type(operation.attributes["data_type"]), operation.result_types[0][0])


def _put(ports: dict[Place, Any], name: str, item: object) -> None:
    if (place := Place.of(name)) in ports:
        raise ModelError(f"model.mlir has two inputs or outputs in the place of {quoted(name)}")
    ports[place] = item
