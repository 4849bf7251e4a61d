"""Writing small .tflite files with LiteRT's own classes for the schema."""

import dataclasses
import re

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from ferrule.testing import check


@dataclasses.dataclass
class Spec:
    """A tensor: an input with this `value`, a constant, a variable, or a result of this type."""

    value: object
    role: str = "input"
    scale: object = None
    zero: object = 0
    axis: int = 0
    fields: dict = dataclasses.field(default_factory=dict)


def const(value, dtype=None, **coding):
    value = np.asarray(value, dtype)
    if dtype is None and value.dtype in (np.int64, np.float64):
        value = value.astype(np.int32 if value.dtype == np.int64 else np.float32)
    return Spec(value, "constant", **coding)


def variable(*shape, dtype=np.float32, **coding):
    return Spec(np.zeros(shape, dtype), "variable", **coding)


def result(dtype="float32", shape=(), **coding):
    return Spec(np.zeros(shape, dtype), "result", **coding)


def codes(*shape, dtype=np.int8, seed=0):
    limits = np.iinfo(dtype)
    return np.random.default_rng(seed).integers(limits.min + 1, limits.max + 1, shape).astype(dtype)


def filled(item, **fields):
    """An object of the schema, with fields that are spelt as in the schema's text."""
    for name, value in fields.items():
        spelt = re.sub("_(.)", lambda match: match[1].upper(), name)
        assert hasattr(item, spelt), spelt
        setattr(item, spelt, value)
    return item


def options(table, **fields):
    return filled(getattr(schema, f"{table}OptionsT")(), **fields)


def _bytes_of(array):
    if array.dtype.kind not in "OU":
        return array.tobytes()
    texts = [text.encode() for text in array.flat]
    offsets = 4 * (len(texts) + 2) + np.cumsum([0, *map(len, texts)])
    return np.int32([len(texts), *offsets]).tobytes() + b"".join(texts)


class Graph:
    """A subgraph of a `File`. Its tensors go by their indices."""

    def __init__(self, file):
        self.file, self.index, self.feeds = file, len(file.model.subgraphs), {}
        self.table = filled(schema.SubGraphT(), tensors=[], inputs=[], outputs=[], operators=[])
        file.model.subgraphs.append(self.table)

    def add(self, spec):
        if spec is None or isinstance(spec, int):
            return -1 if spec is None else spec
        spec = spec if isinstance(spec, Spec) else Spec(spec)
        array, index = np.asarray(spec.value), len(self.table.tensors)
        kind = "STRING" if array.dtype.kind in "OU" else array.dtype.name.upper()
        fields = {"name": f"t{index}", "shape": list(array.shape), "has_rank": True}
        fields |= {"type": getattr(schema.TensorType, kind), "is_variable": spec.role == "variable"}
        tensor = filled(schema.TensorT(), **fields | spec.fields)
        if spec.scale is not None:
            tensor.quantization = filled(
                schema.QuantizationParametersT(),
                scale=np.float32(spec.scale).ravel(),
                zero_point=np.full(np.size(spec.scale), spec.zero),
                quantized_dimension=spec.axis,
            )
        if spec.role == "constant":
            tensor.buffer = len(self.file.model.buffers)
            data = np.frombuffer(_bytes_of(array), np.uint8)
            self.file.model.buffers.append(filled(schema.BufferT(), data=data))
        if spec.role == "input":
            self.table.inputs.append(index)
            self.feeds[tensor.name] = array
        self.table.tensors.append(tensor)
        return index

    def op(self, name, operands, settings=None, results=None):
        """The results' indices. `settings` are an options table, or a custom operator's bytes."""
        model, is_custom = self.file.model, isinstance(settings, bytes)
        code = getattr(schema.BuiltinOperator, "CUSTOM" if is_custom else name)
        numbers = {"builtin_code": code, "deprecated_builtin_code": min(code, 127)}
        numbers["version"] = 2 if name == "BROADCAST_TO" else 1
        model.operatorCodes.append(
            filled(schema.OperatorCodeT(), custom_code=name if is_custom else None, **numbers)
        )
        operator = filled(schema.OperatorT(), opcode_index=len(model.operatorCodes) - 1)
        operator.inputs = list(map(self.add, operands))
        operator.outputs = list(map(self.add, [result()] if results is None else results))
        table = type(settings).__name__[:-1]
        if is_custom:
            operator.customOptions = list(settings)
        elif hasattr(schema.BuiltinOptions, table):
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, table)
            operator.builtinOptions = settings
        elif settings is not None:
            operator.builtinOptions2Type = getattr(schema.BuiltinOptions2, table)
            operator.builtinOptions2 = settings
        self.table.operators.append(operator)
        return list(operator.outputs)

    def returning(self, outputs):
        self.table.outputs = list(outputs)
        return self


class File:
    def __init__(self):
        self.model = filled(
            schema.ModelT(), version=3, subgraphs=[], operator_codes=[], buffers=[schema.BufferT()]
        )
        self.main = Graph(self)

    def __bytes__(self):
        builder = flatbuffers.Builder()
        builder.Finish(self.model.Pack(builder), b"TFL3")
        return bytes(builder.Output())


def one_op(name, operands, settings=None, results=None):
    file = File()
    file.main.returning(file.main.op(name, operands, settings, results))
    return file


def agrees(file, **settings):
    """Hold a file against LiteRT, with fixed sizes and with those of its first input free."""
    check(bytes(file), file.main.feeds, **{"opt_levels": [2]} | settings)
