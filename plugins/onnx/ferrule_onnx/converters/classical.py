"""The operators of `ai.onnx.ml` that prepare features and present results."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from ferrule import ModelError, ops
from ferrule.frontend import ConverterMap, choose
from ferrule.ir import FLOAT32, FLOAT64, INT64, STRING, Array, Kind, Value, dims, kind, require
from ferrule_onnx.scores import as_rows, class_labels

converters = ConverterMap()


@converters.add("ai.onnx.ml::ArrayFeatureExtractor")
def array_feature_extractor(x: Value, indices: Value) -> Value:
    rows = ops.unsqueeze(x, [0]) if x.rank == 1 else x
    return ops.gather(rows, ops.flatten(indices), -1)


@converters.add("ai.onnx.ml::Binarizer")
def binarizer(x: Value, *, threshold: float = 0.0) -> Value:
    real = x if kind(x.dtype) is Kind.FLOAT else ops.cast(x, np.float64)
    return ops.cast(real > threshold, x.dtype)


@converters.add("ai.onnx.ml::Scaler")
def scaler(x: Value, *, offset: Sequence[float] = (0.0,), scale: Sequence[float] = (1.0,)) -> Value:
    real = x if x.dtype == FLOAT64 else ops.cast(x, FLOAT32)
    shift, factor = (ops.constant(np.array(item, FLOAT32), real.dtype) for item in (offset, scale))
    return ops.cast((real - shift) * factor, FLOAT32)


@converters.add("ai.onnx.ml::Normalizer")
def normalizer(x: Value, *, norm: str = "MAX") -> Value:
    real = ops.cast(x, FLOAT32)
    norms = {
        "MAX": lambda: ops.reduce("max", real, [-1], keepdims=True),
        "L1": lambda: ops.reduce("sum", abs(real), [-1], keepdims=True),
        "L2": lambda: ops.sqrt(ops.reduce("sum", real * real, [-1], keepdims=True)),
    }
    length = choose("norm", norm, norms)()
    return real / ops.where(ops.equal(length, 0), 1, length)


@converters.add("ai.onnx.ml::Imputer")
def imputer(
    x: Value,
    *,
    imputed_value_floats: Sequence[float] = (),
    imputed_value_int64s: Sequence[int] = (),
    replaced_value_float: float = 0.0,
    replaced_value_int64: int = 0,
) -> Value:
    is_real = kind(x.dtype) is Kind.FLOAT
    if not (values := imputed_value_floats if is_real else imputed_value_int64s):
        raise ModelError(f"it has no values to impute to {x.type}")
    replaced = replaced_value_float if is_real else replaced_value_int64
    is_missing = ops.is_nan(x) if math.isnan(replaced) else ops.equal(x, replaced)
    return ops.where(is_missing, ops.constant(values, x.dtype), x)


@converters.add("ai.onnx.ml::FeatureVectorizer")
def feature_vectorizer(*parts: Value, inputdimensions: Sequence[int]) -> Value:
    """Each part is cut, or padded with zeros, to its stated width."""
    if len(parts) != len(inputdimensions):
        raise ModelError(f"it has {len(inputdimensions)} widths for {len(parts)} inputs")

    def fitted(x: Value, width: int) -> Value:
        rows = as_rows(x if x.rank < 2 else ops.reshape(x, [x.shape[0], dims.product(x.shape[1:])]))
        kept = dims.minimum(rows.shape[1], width)
        return ops.pad(ops.narrow(rows, 1, 0, kept), [0, 0], [0, width - kept])

    return ops.concat(list(map(fitted, parts, inputdimensions)), 1)


@converters.add("ai.onnx.ml::DictVectorizer")
def dict_vectorizer(
    x: Value, *, int64_vocabulary: Sequence[int] = (), string_vocabulary: Sequence[str] = ()
) -> Value:
    """The model takes this node's result in place of the map; see `ferrule_onnx.maps`."""
    return _with_columns(x, len(int64_vocabulary) + len(string_vocabulary))


@converters.add("ai.onnx.ml::ZipMap")
def zip_map(
    x: Value, *, classlabels_int64s: Sequence[int] = (), classlabels_strings: Sequence[str] = ()
) -> Value:
    """The model gives this node's operand in place of the maps; see `ferrule_onnx.maps`."""
    return _with_columns(x, len(classlabels_int64s) + len(classlabels_strings))


def _with_columns(x: Value, count: int) -> Value:
    rows = as_rows(x, x.dtype)
    require(dims.equal(rows.shape[1], count), "it has {} keys for rows of {}", count, rows.shape[1])
    return rows


@converters.add("ai.onnx.ml::OneHotEncoder")
def one_hot_encoder(
    x: Value, *, cats_int64s: Sequence[int] = (), cats_strings: Sequence[str] = (), zeros: int = 1
) -> Value:
    categories = class_labels(cats_int64s, cats_strings)
    found = ops.lookup(categories, x if x.dtype == STRING else ops.cast(x, INT64))
    if not zeros:
        unknown = ops.to_dim(ops.reduce("sum", ops.cast(ops.flatten(found) < 0, INT64), [0]))
        require(dims.equal(unknown, 0), "{} of its inputs are in none of its categories", unknown)
    return ops.cast(ops.equal(ops.unsqueeze(found, [-1]), ops.iota(categories.size)), FLOAT32)


@converters.add("ai.onnx.ml::CategoryMapper")
def category_mapper(
    x: Value,
    *,
    cats_int64s: Sequence[int],
    cats_strings: Sequence[str],
    default_int64: int = -1,
    default_string: str = "_Unused",
) -> Value:
    words, numbers = np.array(cats_strings, STRING), np.array(cats_int64s, INT64)
    if x.dtype == STRING:
        return _look_up(x, words, numbers, default_int64)
    return _look_up(x, numbers, words, default_string)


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
    if keys.shape != values.shape:
        raise ModelError(f"it has {keys.size} keys, but {values.size} values")
    table = ops.constant(np.append(values, np.array(default, values.dtype)))
    return ops.gather(table, ops.lookup(ops.constant(keys), x))  # -1 finds the default
