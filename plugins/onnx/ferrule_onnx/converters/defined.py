"""Operators that are converted through the function body in their schema."""

from __future__ import annotations

from typing import Any

from ferrule.frontend import Context, ConverterMap
from ferrule.ir import Value

converters = ConverterMap()


@converters.add("LinearAttention", since=27)
@converters.add("Pack", "Unpack", since=29)
def by_definition(*inputs: Value | None, context: Context, **attributes: Any) -> list[Value]:
    from ferrule_onnx.functions import expand_schema_function  # noqa: PLC0415 (it imports `onnx`)

    return expand_schema_function(context, inputs, attributes)
