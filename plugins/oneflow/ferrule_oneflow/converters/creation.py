"""Tensors that are made from attributes alone."""

from __future__ import annotations

from collections.abc import Sequence

from ferrule import ops
from ferrule.frontend import ConverterMap
from ferrule.ir import FLOAT64, INT64, Dim, Kind, Value, kind
from ferrule_oneflow.element_types import element_type
from ferrule_oneflow.scalars import scalar

converters = ConverterMap()

_PLACEMENT = ("nd_sbp",)


@converters.add("constant", ignores=_PLACEMENT)
def constant(
    *,
    shape: Sequence[Dim],
    dtype: int,
    is_floating_value: bool,
    floating_value: float,
    integer_value: Dim,
) -> Value:
    fill = scalar(floating_value if is_floating_value else integer_value, element_type(dtype))
    return ops.full(shape, fill, fill.dtype)


@converters.add("arange", ignores=_PLACEMENT)
def arange(
    *,
    dtype: int,
    integer_start: Dim,
    integer_limit: Dim,
    integer_delta: Dim,
    float_start: float | Dim,
    float_limit: float | Dim,
    float_delta: float | Dim,
) -> Value:
    if kind(element_type(dtype)) is Kind.FLOAT:
        bounds = [scalar(bound, FLOAT64) for bound in (float_start, float_limit, float_delta)]
    else:
        bounds = [scalar(bound, INT64) for bound in (integer_start, integer_limit, integer_delta)]
    return ops.cast(ops.arange(*bounds), element_type(dtype))


@converters.add("eye", ignores=_PLACEMENT)
def eye(*, rows: Dim, cols: Dim, dtype: int) -> Value:
    return ops.cast(ops.one_hot(ops.iota(rows), cols), element_type(dtype))
