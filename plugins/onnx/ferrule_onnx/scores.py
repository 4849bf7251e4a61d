"""What ONNX-ML's classifiers and regressors share: rows in, and scores and labels out."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ferrule import ModelError, ops
from ferrule.frontend import choose
from ferrule.ir import FLOAT32, INT64, STRING, DType, Value

_NEAR_ZERO = 1e-7


def as_rows(x: Value, dtype: DType = FLOAT32) -> Value:
    """`[rows, features]`. A vector is one row."""
    if x.rank not in (1, 2):
        raise ModelError(f"it takes rows of features, not {x.type}")
    return ops.cast(ops.unsqueeze(x, [0]) if x.rank == 1 else x, dtype)


def class_labels(integers: Sequence[int], strings: Sequence[str]) -> Value:
    """The one of two lists that is given."""
    if bool(integers) == bool(strings):
        raise ModelError("it needs one list of class labels")
    return ops.constant(strings, STRING) if strings else ops.constant(integers, INT64)


def best_of(labels: Value, scores: Value) -> Value:
    """For each row, the label of the first of its highest scores."""
    return ops.gather(labels, ops.reshape(ops.arg_reduce("max", scores, 1), scores.shape[:1]))


def one_of_two(labels: Value, is_second: Value) -> Value:
    """For each row of a column of booleans, the first label or the second."""
    return ops.gather(labels, ops.reshape(ops.cast(is_second, INT64), is_second.shape[:1]))


def of_both(score: Value, post_transform: str, *, is_probability: bool) -> Value:
    """The scores of two classes, from a column of the second's."""
    if choose("post_transform", post_transform, {"NONE": False, "LOGISTIC": True}):
        return ops.sigmoid(ops.concat([-score, score], 1))
    return ops.concat([1 - score if is_probability else -score, score], 1)


def transformed(scores: Value, post_transform: str) -> Value:
    """Rows of scores after the attribute `post_transform`."""
    return choose("post_transform", post_transform, _TRANSFORMS)(scores)


def _softmax_of_nonzero(scores: Value) -> Value:
    is_zero = abs(scores) <= _NEAR_ZERO
    powers = ops.exp(scores - ops.reduce("max", scores, [1], keepdims=True))
    kept = ops.where(is_zero, 0, powers)
    return kept / ops.reduce("sum", kept, [1], keepdims=True)


_TRANSFORMS: dict[str, Callable[[Value], Value]] = {
    "NONE": lambda scores: scores,
    "SOFTMAX": lambda scores: ops.softmax(scores, 1),
    "LOGISTIC": ops.sigmoid,
    "SOFTMAX_ZERO": _softmax_of_nonzero,
    "PROBIT": ops.normal_quantile,
}
TRANSFORM_NAMES = dict(enumerate(_TRANSFORMS))
"""By the numbers that `TreeEnsemble` gives them."""
