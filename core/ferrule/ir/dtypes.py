"""Element types: NumPy dtypes, with ml_dtypes for the narrow ones and `object` for strings.

ml_dtypes is imported only when one of its types is met, since that can take over a second.
"""

from __future__ import annotations

import enum
import functools
import importlib
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ferrule.errors import UnsupportedError

Array: TypeAlias = NDArray[Any]
DType: TypeAlias = np.dtype[Any]


class Kind(enum.Flag):
    """A family of element types, or a union of families."""

    BOOL = enum.auto()
    SIGNED = enum.auto()
    UNSIGNED = enum.auto()
    FLOAT = enum.auto()
    COMPLEX = enum.auto()
    STRING = enum.auto()
    INTEGER = SIGNED | UNSIGNED
    REAL = INTEGER | FLOAT


BOOL: DType = np.dtype(np.bool_)
INT32: DType = np.dtype(np.int32)
INT64: DType = np.dtype(np.int64)
FLOAT32: DType = np.dtype(np.float32)
FLOAT64: DType = np.dtype(np.float64)
STRING: DType = np.dtype(object)

_NAMES = {
    Kind.BOOL: "bool",
    Kind.SIGNED: "int2 int4 int8 int16 int32 int64",
    Kind.UNSIGNED: "uint2 uint4 uint8 uint16 uint32 uint64",
    Kind.FLOAT: (
        "float4_e2m1fn float6_e2m3fn float6_e3m2fn float8_e4m3fn float8_e4m3fnuz float8_e5m2 "
        "float8_e5m2fnuz float8_e8m0fnu bfloat16 float16 float32 float64"
    ),
    Kind.COMPLEX: "complex64 complex128",
    Kind.STRING: "object",
}
KINDS = {name: family for family, names in _NAMES.items() for name in names.split()}
"""Every element type that a tensor can have, by NumPy's name for it."""


def as_dtype(dtype: DTypeLike) -> DType:
    """The element type for its name, or for anything that NumPy takes as one; text is `STRING`."""
    if isinstance(dtype, str) and dtype in KINDS and dtype not in np.sctypeDict:
        dtype = getattr(importlib.import_module("ml_dtypes"), dtype)
    result = np.dtype(dtype)
    if result.kind in "SUT":
        return STRING
    result = result if result.isnative else result.newbyteorder()
    kind(result)
    return result


@functools.cache
def kind(dtype: DType) -> Kind:
    """The family that an element type belongs to. Ask as `kind(dtype) in Kind.INTEGER`."""
    if dtype.name not in KINDS:
        raise UnsupportedError(f"{dtype} is not an element type that Ferrule has")
    return KINDS[dtype.name]


@functools.cache
def dtype_name(dtype: DType) -> str:
    """An element type's name in messages and listings."""
    return "string" if dtype == STRING else dtype.name


def is_narrow(dtype: DType) -> bool:
    """Whether a type is only for storage: floats under 32 bits and integers under 8."""
    if kind(dtype) is Kind.FLOAT:
        return dtype.itemsize < 4
    return kind(dtype) in Kind.INTEGER and dtype.kind not in "iu"


def is_half(dtype: DType) -> bool:
    """Whether a type is a 16-bit float. Values of one stay in float32 from op to op."""
    return dtype.itemsize == 2 and kind(dtype) is Kind.FLOAT


def rounds_at_each_op(dtype: DType) -> bool:
    """Whether a type is narrow, and every op's result is rounded back to it."""
    return is_narrow(dtype) and not is_half(dtype)


def widened(dtype: DType) -> DType:
    """The type that arithmetic on `dtype` is carried out in."""
    if not is_narrow(dtype):
        return dtype
    return FLOAT32 if kind(dtype) is Kind.FLOAT else INT32


def finite_range(dtype: DType) -> tuple[int, int] | tuple[float, float]:
    """The least and the greatest finite value of a boolean, integer or floating type."""
    if dtype == BOOL:
        return 0, 1
    limits, number = _limits(dtype), float if kind(dtype) is Kind.FLOAT else int
    return number(limits.min), number(limits.max)


def epsilon_of(dtype: DType) -> float:
    """The distance from 1 to the next value of a floating type."""
    return float(_limits(dtype).eps)


def is_from_numpy(dtype: DType) -> bool:
    """Whether a type is NumPy's own, and not one of ml_dtypes'."""
    return dtype.type.__module__ == "numpy"


def _limits(dtype: DType) -> Any:
    home = np if is_from_numpy(dtype) else importlib.import_module("ml_dtypes")
    return (home.finfo if kind(dtype) is Kind.FLOAT else home.iinfo)(dtype)
