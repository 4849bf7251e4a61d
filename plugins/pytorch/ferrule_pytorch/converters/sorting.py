"""Sorting, order statistics and searching. NaN is the greatest value, and ties keep their order."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence

from ferrule import ops
from ferrule.frontend import Context, ConverterMap
from ferrule.ir import INT64, Dim, Kind, Operand, Value, dims, kind, require
from ferrule_pytorch.semantics.addressing import from_front, with_an_axis
from ferrule_pytorch.semantics.promotion import common_type, converted, result_type

converters = ConverterMap()

_FEW = 32
"""Comparing an element with this many others costs less than searching among them."""


@converters.add("aten::topk")
def topk(x: Value, k: Dim, dim: int, largest: bool, _sorted: bool = True) -> Sequence[Value]:
    if not x.rank:
        return x, ops.from_dims(0)
    return ops.top_k(x, k, dim, largest=largest)


@converters.add("aten::sort")
def sort(x: Value, dim: int, descending: bool = False) -> Sequence[Value]:
    return topk(x, with_an_axis(x).shape[dim], dim, descending)


@converters.add("aten::sort.stable", ignores=["stable"])
def stable_sort(x: Value, *, dim: int, descending: bool) -> Sequence[Value]:
    return sort(x, dim, descending)


def _order_statistic(
    x: Value, dim: int, keepdim: bool, choose: Callable[[Value], Value]
) -> list[Value]:
    """The element and the index at the place that `choose` finds in each sorted row."""
    rows = ops.move_axis(with_an_axis(x), dim, -1)
    require(dims.less(0, rows.shape[-1]), f"axis {dim} of shape {{}} is empty", x.shape)
    values, indices = ops.top_k(rows, rows.shape[-1], largest=False)
    places = choose(values)
    chosen = [ops.gather_elements(item, places, -1) for item in (values, indices)]
    return [_reduced(ops.move_axis(item, -1, dim), x, dim, keepdim) for item in chosen]


def _reduced(result: Value, x: Value, dim: int, keepdim: bool) -> Value:
    return result if keepdim and x.rank else ops.squeeze(result, [dim])


@converters.add("aten::kthvalue")
def kthvalue(x: Value, k: Dim, dim: int, keepdim: bool) -> list[Value]:
    least = ops.top_k(with_an_axis(x), k, dim, largest=False)
    return [_reduced(ops.narrow(item, dim, k - 1, 1), x, dim, keepdim) for item in least]


def _count_numbers(rows: Value) -> Value:
    return ops.reduce("sum", ops.cast(ops.equal(rows, rows), INT64), [-1], keepdims=True)


def _middle_or_nan(rows: Value) -> Value:
    numbers = _count_numbers(rows)
    return ops.where(numbers < rows.shape[-1], numbers, (numbers - 1) // 2)


def _middle_number(rows: Value) -> Value:
    return ops.maximum(_count_numbers(rows) - 1, 0) // 2


def _end_of_longest_run(rows: Value) -> Value:
    places = ops.iota(rows.shape[-1])
    starts = ops.not_equal(rows, ops.gather(rows, ops.maximum(places - 1, 0), -1))
    run_start = ops.cumulative("max", ops.where(starts, places, 0), -1)
    return ops.arg_reduce("max", places - run_start, -1, keepdims=True)


@converters.add("aten::median.dim")
def median(x: Value, dim: int, keepdim: bool) -> list[Value]:
    return _order_statistic(x, dim, keepdim, _middle_or_nan)


@converters.add("aten::nanmedian.dim")
def nanmedian(x: Value, dim: int, keepdim: bool) -> list[Value]:
    return _order_statistic(x, dim, keepdim, _middle_number)


@converters.add("aten::mode")
def mode(x: Value, dim: int, keepdim: bool) -> list[Value]:
    return _order_statistic(x, dim, keepdim, _end_of_longest_run)


def _elements_or_nan(x: Value) -> Value:
    """The median of no floats is NaN."""
    if kind(x.dtype) is not Kind.FLOAT:
        return ops.flatten(x)
    return ops.pad(ops.flatten(x), [0], [dims.equal(x.size, 0)], fill=float("nan"))


@converters.add("aten::median")
def median_of_all(x: Value) -> Value:
    return median(_elements_or_nan(x), 0, keepdim=False)[0]


@converters.add("aten::nanmedian")
def nanmedian_of_all(x: Value) -> Value:
    return nanmedian(_elements_or_nan(x), 0, keepdim=False)[0]


@converters.add("aten::searchsorted.Tensor", "aten::searchsorted.Scalar", ignores=["out_int32"])
def searchsorted(
    rows: Value,
    values: Operand,
    *,
    right: bool,
    side: str | None = None,
    sorter: Value | None = None,
    context: Context,
) -> Value:
    if sorter is not None:
        rows = ops.gather_elements(rows, from_front(sorter, rows.shape[-1]), -1)
    dtype, after_equals = common_type(rows, values), right or side == "right"

    def precedes(pivot: Value, value: Value) -> Value:
        """Negated, so that a NaN goes to the end."""
        return ~(pivot > value) if after_equals else ~(pivot >= value)

    places = ops.bisect(ops.cast(rows, dtype), converted(values, dtype), precedes)
    return ops.cast(places, result_type(context))


@converters.add("aten::bucketize.Tensor", "aten::bucketize.Scalar", ignores=["out_int32"])
def bucketize(values: Operand, boundaries: Value, *, right: bool, context: Context) -> Value:
    return searchsorted(boundaries, values, right=right, context=context)


@converters.add(
    *(f"aten::isin.{form}" for form in ("Tensor_Tensor", "Tensor_Scalar", "Scalar_Tensor")),
    ignores=["assume_unique"],
)
def isin(elements: Operand, members: Operand, *, invert: bool) -> Value:
    dtype = common_type(elements, members)
    x, candidates = converted(elements, dtype), ops.flatten(converted(members, dtype))
    count = candidates.size
    if dims.bounds(count)[1] <= _FEW:
        found = ops.reduce("max", ops.equal(ops.unsqueeze(x, [-1]), candidates), [-1])
    else:
        ordered, _ = ops.top_k(candidates, count, largest=False)
        places = ops.bisect(ordered, x, operator.lt)
        found = ops.equal(ops.gather(ops.pad(ordered, [0], [1]), places), x) & (places < count)
    return ~found if invert else found
