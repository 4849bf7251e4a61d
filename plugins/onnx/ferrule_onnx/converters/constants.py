"""Constants, and the operator that changes nothing."""

from __future__ import annotations

from collections.abc import Sequence

from ferrule import ModelError, ops
from ferrule.frontend import ConverterMap
from ferrule.ir import FLOAT32, INT64, STRING, Array, Value

converters = ConverterMap()


@converters.add("Constant", since=1)
def constant(
    *,
    value: Array | None = None,
    sparse_value: Array | None = None,
    value_float: float | None = None,
    value_floats: Sequence[float] | None = None,
    value_int: int | None = None,
    value_ints: Sequence[int] | None = None,
    value_string: str | None = None,
    value_strings: Sequence[str] | None = None,
) -> Value:
    forms = [
        (value, None),
        (sparse_value, None),
        (value_float, FLOAT32),
        (value_floats, FLOAT32),
        (value_int, INT64),
        (value_ints, INT64),
        (value_string, STRING),
        (value_strings, STRING),
    ]
    given = [ops.constant(data, dtype) for data, dtype in forms if data is not None]
    if len(given) != 1:
        raise ModelError(f"it must have one value, not {len(given)}")
    return given[0]


@converters.add("ConstantOfShape", since=9)
def constant_of_shape(shape: Value, *, value: Array | None = None) -> Value:
    fill = ops.constant(0, FLOAT32) if value is None else ops.constant(value)
    if fill.size != 1:
        raise ModelError(f"its value must be one element, not {fill.type}")
    return ops.full(ops.to_dims(shape, signed=False), fill, fill.dtype)


@converters.add("Identity", since=1)
def identity(x: Value) -> Value:
    return x
