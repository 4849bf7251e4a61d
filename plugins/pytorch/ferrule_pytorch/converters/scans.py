"""Running sums, products and extremes."""

from __future__ import annotations

from typing import Literal

from ferrule import ops
from ferrule.frontend import Context, ConverterMap
from ferrule.ir import Value
from ferrule_pytorch.semantics.addressing import with_an_axis
from ferrule_pytorch.semantics.promotion import result_type

converters = ConverterMap()


def _add_accumulation(reduction: Literal["sum", "prod"]) -> None:
    @converters.add(f"aten::cum{reduction}", ignores=["dtype"])  # it is the declared type
    def accumulate(x: Value, dim: int, *, context: Context) -> Value:
        terms = with_an_axis(ops.cast(x, result_type(context)))
        return ops.reshape(ops.cumulative(reduction, terms, dim), x.shape)


def _add_running_extreme(which: Literal["min", "max"]) -> None:
    @converters.add(f"aten::cum{which}")
    def running_extreme(x: Value, dim: int) -> tuple[Value, Value]:
        """Each index is that of the last element so far to equal the extreme, or the last NaN."""
        items = with_an_axis(x)
        extremes = ops.cumulative(which, items, dim)
        sets_it = ops.equal(items, extremes) | ops.is_nan(items)
        places = ops.cumulative("max", ops.where(sets_it, ops.positions(items.shape, dim), 0), dim)
        return ops.reshape(extremes, x.shape), ops.reshape(places, x.shape)


@converters.add("aten::logcumsumexp", "aten::_logcumsumexp")
def logcumsumexp(x: Value, dim: int) -> Value:
    return ops.reshape(ops.cumulative_log_sum_exp(with_an_axis(x), dim), x.shape)


_add_accumulation("sum")
_add_accumulation("prod")
_add_running_extreme("min")
_add_running_extreme("max")
