"""OneFlow's element types, which jobs give by number and saved variables by name."""

from __future__ import annotations

from ferrule import UnsupportedError
from ferrule.frontend import quoted
from ferrule.ir import DType, as_dtype

_TYPES = [
    (2, "kFloat", "float32"),
    (3, "kDouble", "float64"),
    (4, "kInt8", "int8"),
    (5, "kInt32", "int32"),
    (6, "kInt64", "int64"),
    (7, "kUInt8", "uint8"),
    (9, "kFloat16", "float16"),
    (11, "kBFloat16", "bfloat16"),
    (12, "kBool", "bool"),
]


def element_type(key: object) -> DType:
    """The element type for a `DataType`'s number or name."""
    for number, name, dtype in _TYPES:
        if key in (number, name):
            return as_dtype(dtype)
    raise UnsupportedError(f"OneFlow's data type {quoted(str(key))} is not one that Ferrule has")
