"""Reductions, scans, segments and sorting."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any, Literal

from ferrule import ops
from ferrule.frontend import ConverterMap
from ferrule.ir import Value

converters = ConverterMap()

_REDUCTIONS: Mapping[str, Callable[..., Value]] = {
    "MEAN": ops.mean,
    "REDUCE_ALL REDUCE_MIN": functools.partial(ops.reduce, "min"),
    "REDUCE_ANY REDUCE_MAX": functools.partial(ops.reduce, "max"),
    "REDUCE_PROD": functools.partial(ops.reduce, "prod"),
    "SUM": functools.partial(ops.reduce, "sum"),
}

_SEGMENTS = {"MAX": "maximum", "MIN": "minimum", "PROD": "multiply", "SUM": "add"}


def _reduce(function: Callable[..., Value], x: Value, axes: Value, *, keep_dims: bool) -> Value:
    """A constant may name an axis twice, and a scalar is its own reduction."""
    given = ops.to_dims(axes) if x.rank else ()
    distinct = {ops.normalize_axis(a, x.rank) if isinstance(a, int) else a: None for a in given}
    keeping = functools.partial(function, keepdims=True)
    return ops.over_axes(x, list(distinct), keeping, keepdims=keep_dims)


def _position(end: Literal["min", "max"], x: Value, axis: Value) -> Value:
    return ops.over_axes(
        x, [ops.to_dim(axis)], lambda y, axes: ops.arg_reduce(end, y, axes[0], keepdims=True)
    )


def _by_segment(combine: Any, x: Value, segments: Value, count: Value) -> Value:
    total = ops.to_dim(count, signed=False)
    return ops.segment_reduce(combine, x, segments, total, drops_negative=True)


for _names, _function in _REDUCTIONS.items():
    converters.add(*_names.split())(functools.partial(_reduce, _function))
for _name, _combine in _SEGMENTS.items():
    converters.add(f"UNSORTED_SEGMENT_{_name}")(functools.partial(_by_segment, _combine))
converters.add("ARG_MAX")(functools.partial(_position, "max"))
converters.add("ARG_MIN")(functools.partial(_position, "min"))


@converters.add("SEGMENT_SUM")
def sum_sorted_segments(x: Value, segments: Value) -> Value:
    count = ops.to_dim(ops.relu(ops.reduce("max", segments + 1)), signed=False)
    return ops.segment_reduce("add", x, segments, count)


@converters.add("CUMSUM")
def running_sum(x: Value, axis: Value, *, exclusive: bool, reverse: bool) -> Value:
    add_up, first = functools.partial(ops.cumulative, "sum"), 0 if exclusive else None
    return ops.directed_scan(add_up, x, ops.to_dim(axis), reverse=reverse, first=first)


@converters.add("TOPK_V2")
def greatest(x: Value, count: Value) -> tuple[Value, Value]:
    return ops.top_k(x, ops.to_dim(count, signed=False))


@converters.add("UNIQUE")
def distinct_elements(x: Value) -> tuple[Value, Value]:
    elements, _, inverse, _ = ops.unique(x, ascending=False)
    return elements, inverse
