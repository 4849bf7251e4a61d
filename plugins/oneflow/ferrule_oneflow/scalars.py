"""Numbers in attributes. OneFlow keeps a float and an integer side by side, with a flag or none."""

from __future__ import annotations

from typing import Any

from ferrule import UnsupportedError, ops
from ferrule.ir import FLOAT64, Dim, DType, Kind, Value, kind

_KINDS = ("float", "int", "bool")


def scalar(number: float | Dim, dtype: DType) -> Value:
    """A number converted as C++ would: an integer wraps around, and a float is rounded."""
    if isinstance(number, (bool, float)):
        return ops.cast(ops.constant(number, FLOAT64), dtype)
    return ops.cast(ops.from_dims(number), dtype)


def scalar_for(dtype: DType, floating: float, integral: Dim) -> Value:
    """The one of the pair that a kernel of this element type reads."""
    return scalar(floating if kind(dtype) is Kind.FLOAT else integral, dtype)


def operands(attributes: dict[str, Any], *prefixes: str) -> list[float | Dim]:
    """For each prefix, the flagged one of `PREFIXfloat_operand`, `PREFIXint_operand` and so on."""
    unread, numbers = dict(attributes), []
    for prefix in prefixes:
        flags = [unread.pop(f"has_{prefix}{name}_operand", False) for name in _KINDS]
        values = [unread.pop(f"{prefix}{name}_operand", 0) for name in _KINDS]
        if sum(flags) != 1:
            raise UnsupportedError("it does not say which of its numbers is the operand")
        numbers.append(values[flags.index(True)])
    if unread:
        raise UnsupportedError(f"its converter does not read the attributes {sorted(unread)}")
    return numbers


def operand(attributes: dict[str, Any], dtype: DType) -> Value:
    """The number of an operator that has just one."""
    return scalar(operands(attributes, "")[0], dtype)
