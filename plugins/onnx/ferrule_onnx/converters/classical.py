"""Operators of `ai.onnx.ml`, the domain of classical machine learning."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ferrule import ModelError, UnsupportedError, ops
from ferrule.frontend import ConverterMap
from ferrule.ir import FLOAT32, INT64, STRING, Array, Kind, Value, kind

converters = ConverterMap()


@converters.add("ai.onnx.ml::ArrayFeatureExtractor")
def array_feature_extractor(x: Value, indices: Value) -> Value:
    rows = ops.unsqueeze(x, [0]) if x.rank == 1 else x
    return ops.gather(rows, ops.flatten(indices), -1)


@converters.add("ai.onnx.ml::Binarizer")
def binarizer(x: Value, *, threshold: float = 0.0) -> Value:
    real = x if kind(x.dtype) is Kind.FLOAT else ops.cast(x, np.float64)
    return ops.cast(real > threshold, x.dtype)


@converters.add("ai.onnx.ml::LinearRegressor")
def linear_regressor(
    x: Value,
    *,
    coefficients: Sequence[float],
    intercepts: Sequence[float] = (),
    post_transform: str = "NONE",
    targets: int = 1,
) -> Value:
    if post_transform != "NONE":
        raise UnsupportedError(f"the post_transform {post_transform!r} is not implemented")
    rows = ops.cast(ops.unsqueeze(x, [0]) if x.rank == 1 else x, FLOAT32)
    weights = ops.reshape(ops.constant(coefficients, FLOAT32), [targets, -1])
    result = ops.matmul(rows, ops.transpose(weights, [1, 0]))
    if not intercepts:
        return result
    return result + ops.reshape(ops.constant(intercepts, FLOAT32), [targets])


@converters.add("ai.onnx.ml::LabelEncoder", since=1)
def label_encoder_1(
    x: Value,
    *,
    classes_strings: Sequence[str],
    default_int64: int = -1,
    default_string: str = "_Unused",
) -> Value:
    classes, numbers = np.array(classes_strings, STRING), np.arange(len(classes_strings))
    if x.dtype == STRING:
        return _look_up(x, classes, numbers, default_int64)
    return _look_up(x, numbers, classes, default_string)


@converters.add("ai.onnx.ml::LabelEncoder", since=2)
def label_encoder(
    x: Value,
    *,
    default_float: float = -0.0,
    default_int64: int = -1,
    default_string: str = "_Unused",
    default_tensor: Array | None = None,
    keys_floats: Sequence[float] = (),
    keys_int64s: Sequence[int] = (),
    keys_strings: Sequence[str] = (),
    keys_tensor: Array | None = None,
    values_floats: Sequence[float] = (),
    values_int64s: Sequence[int] = (),
    values_strings: Sequence[str] = (),
    values_tensor: Array | None = None,
) -> Value:
    keys = _the_list("keys", keys_floats, keys_int64s, keys_strings, keys_tensor)
    values = _the_list("values", values_floats, values_int64s, values_strings, values_tensor)
    if keys.shape != values.shape:
        raise ModelError(f"it has {keys.size} keys, but {values.size} values")
    defaults = {Kind.FLOAT: default_float, Kind.SIGNED: default_int64, Kind.STRING: default_string}
    default = defaults[kind(values.dtype)] if default_tensor is None else default_tensor.item()
    return _look_up(x, keys, values, default)


def _the_list(
    role: str,
    floats: Sequence[float],
    integers: Sequence[int],
    strings: Sequence[str],
    tensor: Array | None,
) -> Array:
    """The one of four attributes that is given."""
    lists = np.array(floats, FLOAT32), np.array(integers, INT64), np.array(strings, STRING), tensor
    given = [items.ravel() for items in lists if items is not None and items.size]
    if len(given) != 1:
        raise ModelError(f"it needs one list of {role}, not {len(given)}")
    return given[0]


def _look_up(x: Value, keys: Array, values: Array, default: object) -> Value:
    """The value of the last key that equals each element, where NaN equals NaN."""
    items, table = ops.unsqueeze(x, [-1]), ops.constant(keys)
    matches = ops.equal(items, table)
    if kind(x.dtype) is Kind.FLOAT:
        matches = matches | (ops.is_nan(items) & ops.is_nan(table))
    last = ops.reduce("max", ops.where(matches, ops.iota(keys.size), -1), [-1])
    return ops.gather(ops.constant(np.append(values, np.array(default, values.dtype))), last)
