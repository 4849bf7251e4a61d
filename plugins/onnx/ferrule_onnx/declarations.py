"""Between ONNX's declared types and Ferrule's."""

from __future__ import annotations

from collections.abc import Sized

from ferrule import ModelError, UnsupportedError
from ferrule.frontend import SourceInput
from ferrule.ir import (
    UNKNOWN,
    Dim,
    OptionalType,
    SequenceType,
    Symbol,
    TensorType,
    Type,
    UnrankedType,
)
from ferrule_onnx.protos import TensorShapeProto, TypeProto
from ferrule_onnx.tensors import element_code, element_type
from ferrule_onnx.wire import text

_NOT_NAMES = frozenset({"", "?", "None", "-1"})
"""What exporters call a size that they know nothing of. Two of them need not be equal."""


def read_declaration(proto: TypeProto, keys: Sized | None = None) -> SourceInput:
    """A declared type, and whether it gives its tensors a rank. A map with `keys` is a row."""
    which = proto.WhichOneof("value")
    if which == "map_type" and keys is not None:
        dtype = element_type(proto.map_type.value_type.tensor_type.elem_type)
        return SourceInput(TensorType(dtype, (UNKNOWN, len(keys))))
    if which == "tensor_type":
        tensor = proto.tensor_type
        dtype = element_type(tensor.elem_type)
        if not tensor.HasField("shape"):
            return SourceInput(UnrankedType.of(dtype), ranked=False)
        return SourceInput(TensorType(dtype, tuple(map(_dim, tensor.shape.dim))))
    if which in ("sequence_type", "optional_type"):
        item = read_declaration(getattr(proto, which).elem_type)
        container = SequenceType if which == "sequence_type" else OptionalType
        return SourceInput(container(item.type), item.ranked)
    if which is None:
        raise ModelError("it has no declared type")
    raise UnsupportedError(f"values of {which.replace('_', ' ')} are not supported")


def read_type(proto: TypeProto) -> Type | None:
    """A declared type as far as it is known: `None` stands for a tensor without a rank."""
    declared = read_declaration(proto)
    return declared.type if declared.ranked else _without_tensor(declared.type)


def write_type(type_: Type | None) -> TypeProto:
    """The declaration of a type, in which only fixed sizes are given."""
    proto = TypeProto()
    if isinstance(type_, TensorType):
        proto.tensor_type.elem_type = element_code(type_.dtype)
        proto.tensor_type.shape.SetInParent()
        for size in type_.shape:
            proto.tensor_type.shape.dim.add(dim_value=size if isinstance(size, int) else None)
    elif isinstance(type_, UnrankedType):
        proto.tensor_type.elem_type = element_code(type_.dtype)
    elif type_ is not None:
        container = proto.optional_type if isinstance(type_, OptionalType) else proto.sequence_type
        container.elem_type.CopyFrom(write_type(type_.element))
    return proto


def _dim(proto: TensorShapeProto.Dimension) -> Dim:
    if proto.HasField("dim_value"):
        return int(proto.dim_value) if proto.dim_value >= 0 else UNKNOWN
    name = text(proto.dim_param)
    return UNKNOWN if name.strip() in _NOT_NAMES else Symbol(name)


def _without_tensor(type_: Type | None) -> Type | None:
    return type(type_)(_without_tensor(type_.element)) if isinstance(type_, SequenceType) else None
