"""Variables and tables. A handle arrives as the value, or as the keys and the values.

A write to a variable gives its next value.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence

import numpy as np

from ferrule import ModelError, ops
from ferrule.frontend import ConverterMap
from ferrule.ir import STRING, DType, Value
from ferrule_tensorflow.converters.indexing import (
    COMBINES,
    gather,
    gather_nd,
    scatter,
    scatter_subtract,
)
from ferrule_tensorflow.converters.slicing import update_slice
from ferrule_tensorflow.operands import Combine, checked_indices, put_rows, require_shape

converters = ConverterMap()


@converters.add("Placeholder")
def unbound_placeholder(**_: object) -> Value:
    raise ModelError("the outputs need this placeholder, but it is not one of the inputs")


@converters.add("VarHandleOp", "Variable", "VariableV2")
def unbound_variable(**_: object) -> Value:
    raise ModelError(
        "the model holds no value for this variable; freeze the graph, or give a SavedModel"
    )


@converters.add("ReadVariableOp", ignores=["dtype"])
def read_variable(variable: Value) -> Value:
    return variable


@converters.add("VariableShape")
def variable_shape(variable: Value, *, out_type: DType) -> Value:
    return ops.cast(ops.from_dims(variable.shape), out_type)


@converters.add("ResourceGather", ignores=["dtype", "validate_indices"])
def resource_gather(variable: Value, indices: Value, *, batch_dims: int) -> Value:
    axis = batch_dims + indices.rank * (batch_dims < 0)
    return gather(variable, indices, ops.from_dims(axis), batch_dims=batch_dims)


converters.add("ResourceGatherNd", ignores=["dtype"])(gather_nd)


@converters.add("AssignAddVariableOp", ignores=["dtype"])
def assign_add(variable: Value, change: Value) -> Value:
    require_shape(change, variable.shape, "update")
    return variable + change


@converters.add("AssignSubVariableOp", ignores=["dtype"])
def assign_subtract(variable: Value, change: Value) -> Value:
    require_shape(change, variable.shape, "update")
    return variable - change


def _scatter_rows(combine: Combine, variable: Value, indices: Value, updates: Value) -> Value:
    shape = [*indices.shape, *variable.shape[1:]]
    updates = updates if updates.rank else ops.broadcast_to(updates, shape)
    return put_rows(variable, checked_indices(indices, variable.shape[0]), updates, combine)


@converters.add("ResourceScatterSub")
def subtract_rows(variable: Value, indices: Value, updates: Value) -> Value:
    return _scatter_rows("add", variable, indices, -updates)


for _name, _combine in COMBINES.items():
    converters.add(f"ResourceScatter{_name}")(functools.partial(_scatter_rows, _combine))
    converters.add(f"ResourceScatterNd{_name}", ignores=["use_locking"])(
        functools.partial(scatter, _combine)
    )
converters.add("ResourceScatterNdSub", ignores=["use_locking"])(scatter_subtract)
converters.add("ResourceStridedSliceAssign")(update_slice)


@converters.add("LookupTableSizeV2")
def table_size(table: Sequence[Value]) -> Value:
    return ops.from_dims(table[0].shape[0])


@converters.add("LookupTableFindV2")
def table_find(table: Sequence[Value], wanted: Value, default: Value) -> Value:
    keys, values = table
    if keys.rank != 1 or keys.shape != values.shape[:1]:
        raise ModelError(f"a table cannot have keys of {keys.type} and values of {values.type}")
    if keys.size == 0:
        return ops.broadcast_to(default, [*wanted.shape, *values.shape[1:]])
    row = _nearest_row(keys, wanted)
    is_found = ops.equal(ops.gather(keys, row), wanted)
    is_found = ops.reshape(is_found, [*wanted.shape, *[1] * (values.rank - 1)])
    return ops.where(is_found, ops.gather(values, row), default)


def _nearest_row(keys: Value, wanted: Value) -> Value:
    """The row of each wanted key, or any row if it has none. Strings have no order to search by."""
    if keys.dtype == STRING or keys.constant is None:
        return ops.arg_reduce("max", ops.equal(ops.unsqueeze(wanted, [-1]), keys), -1)
    order = np.argsort(keys.constant)
    place = ops.bisect(ops.constant(keys.constant[order]), wanted, operator.lt)
    return ops.gather(ops.constant(order), ops.minimum(place, len(order) - 1))
