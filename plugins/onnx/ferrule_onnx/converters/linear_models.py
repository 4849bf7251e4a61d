"""The linear models and support vector machines of `ai.onnx.ml`."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np

from ferrule import ModelError, ops
from ferrule.frontend import ConverterMap, choose
from ferrule.ir import FLOAT32, FLOAT64, INT64, Array, Value
from ferrule_onnx.scores import as_rows, best_of, class_labels, of_both, one_of_two, transformed

converters = ConverterMap()

_LEAST_PROBABILITY = 1e-7
_MAX_COUPLING_PASSES, _COUPLING_TOLERANCE = 100, 0.005


def _matrix(numbers: Sequence[float], rows: int) -> Array:
    if rows <= 0 or len(numbers) % rows:
        raise ModelError(f"a list of {len(numbers)} numbers does not make {rows} rows")
    return np.array(numbers, FLOAT32).reshape(rows, -1)


def _affine(x: Value, weights: Array, intercepts: Sequence[float]) -> Value:
    product = ops.matmul(as_rows(x), ops.constant(weights.T))
    return product + ops.constant(intercepts, FLOAT32) if intercepts else product


@converters.add("ai.onnx.ml::LinearRegressor")
def linear_regressor(
    x: Value,
    *,
    coefficients: Sequence[float],
    intercepts: Sequence[float] = (),
    post_transform: str = "NONE",
    targets: int = 1,
) -> Value:
    scores = _affine(x, _matrix(coefficients, targets), intercepts)
    return (
        transformed(scores, post_transform) if targets > 1 or post_transform == "PROBIT" else scores
    )


@converters.add("ai.onnx.ml::LinearClassifier", ignores=["multi_class"])
def linear_classifier(
    x: Value,
    *,
    coefficients: Sequence[float],
    classlabels_ints: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
    intercepts: Sequence[float] = (),
    post_transform: str = "NONE",
) -> tuple[Value, Value]:
    labels = class_labels(classlabels_ints, classlabels_strings)
    classes = len(classlabels_ints) + len(classlabels_strings)
    scores = _affine(x, _matrix(coefficients, len(intercepts) or classes), intercepts)
    if (scores.shape[1], classes) == (1, 2):  # one score, for the second class
        return one_of_two(labels, scores > 0), of_both(scores, post_transform, is_probability=True)
    return best_of(labels, scores), transformed(scores, post_transform)


def squared_distances(a: Value, b: Value) -> Value:
    """Between each row of `a` and each of `b`. Their squares cancel, so they are in float64."""
    a, b = ops.cast(a, FLOAT64), ops.cast(b, FLOAT64)
    lengths = ops.reduce("sum", a * a, [1], keepdims=True) + ops.reduce("sum", b * b, [1])
    return ops.maximum(lengths - 2 * ops.matmul(a, ops.transpose(b, [1, 0])), 0)


@converters.add("com.microsoft::CDist")
def distances(a: Value, b: Value, *, metric: str = "sqeuclidean") -> Value:
    squares = squared_distances(a, b)
    takes_root = choose("metric", metric, {"sqeuclidean": False, "euclidean": True})
    return ops.cast(ops.sqrt(squares) if takes_root else squares, a.dtype)


def _kernel(x: Value, vectors: Array, kernel_type: str, parameters: Sequence[float]) -> Value:
    """`[rows, vectors]`."""
    gamma, offset, degree = parameters or (0.0, 0.0, 0.0)
    if kernel_type == "RBF":
        squares = squared_distances(as_rows(x), ops.constant(vectors))
        return ops.exp(ops.cast(squares, FLOAT32) * -gamma)
    products = _affine(x, vectors, ())
    functions = {
        "LINEAR": lambda: products,
        "POLY": lambda: (products * gamma + offset) ** degree,
        "SIGMOID": lambda: ops.tanh(products * gamma + offset),
    }
    return choose("kernel_type", kernel_type, functions)()


@converters.add("ai.onnx.ml::SVMRegressor")
def svm_regressor(
    x: Value,
    *,
    coefficients: Sequence[float],
    rho: Sequence[float],
    kernel_params: Sequence[float] = (),
    kernel_type: str = "LINEAR",
    n_supports: int = 0,
    one_class: int = 0,
    post_transform: str = "NONE",
    support_vectors: Sequence[float] = (),
) -> Value:
    if n_supports:
        x = _kernel(x, _matrix(support_vectors, n_supports), kernel_type, kernel_params)
    scores = _affine(x, _matrix(coefficients, 1), rho[:1])
    choose("post_transform", post_transform, {"NONE": None})
    return ops.cast(ops.where(scores > 0, 1, ops.constant(-1)), FLOAT32) if one_class else scores


@converters.add("ai.onnx.ml::SVMClassifier")
def svm_classifier(
    x: Value,
    *,
    coefficients: Sequence[float],
    rho: Sequence[float],
    classlabels_ints: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
    kernel_params: Sequence[float] = (),
    kernel_type: str = "LINEAR",
    post_transform: str = "NONE",
    prob_a: Sequence[float] = (),
    prob_b: Sequence[float] = (),
    support_vectors: Sequence[float] = (),
    vectors_per_class: Sequence[int] = (),
) -> tuple[Value, Value]:
    """Each pair of classes has a classifier, which votes for the first if its score is positive."""
    labels = class_labels(classlabels_ints, classlabels_strings)
    classes = len(classlabels_ints) + len(classlabels_strings)
    if not sum(vectors_per_class):
        scores = _affine(x, _matrix(coefficients, classes), rho[:1])
        return best_of(labels, scores), transformed(scores, post_transform)
    if len(vectors_per_class) != classes or len(rho) != classes * (classes - 1) // 2:
        raise ModelError(f"`vectors_per_class` and `rho` do not fit {classes} classes")
    vectors = _matrix(support_vectors, sum(vectors_per_class))
    owners = np.repeat(np.arange(classes), vectors_per_class)
    duals = _matrix(coefficients, classes - 1)
    first, second = np.array(list(itertools.combinations(range(classes), 2))).T
    weights = duals[second - 1] * (owners == first[:, None]) + duals[first] * (
        owners == second[:, None]
    )
    scores = _affine(_kernel(x, vectors, kernel_type, kernel_params), weights, rho)
    wins, identity = ops.cast(scores > 0, FLOAT32), np.eye(classes, dtype=FLOAT32)
    votes = ops.matmul(wins, ops.constant(identity[first] - identity[second]))
    label = best_of(labels, votes + ops.constant(identity[second].sum(0)))
    if prob_a:
        odds = scores * ops.constant(prob_a, FLOAT32) + ops.constant(prob_b, FLOAT32)
        chances = ops.clip(ops.sigmoid(-odds), _LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY)
        scores = _coupled(chances, first, second, classes)
    elif classes == 2:
        return label, of_both(scores, post_transform, is_probability=False)
    return label, transformed(scores, post_transform)


def _coupled(chances: Value, first: Array, second: Array, classes: int) -> Value:
    """The classes' probabilities, from the chance that the first of each pair beats the second.

    This is the second method of Wu, Lin and Weng (2004), which minimises `p Q p` one class at a
    time. Each row stops where LIBSVM would, since that decides the third decimal.
    """
    rows, pairs = chances.shape[0], np.arange(len(first))
    sources = np.full((classes, classes), 2 * len(pairs))
    sources[first, second], sources[second, first] = pairs, pairs + len(pairs)
    listed = ops.concat([chances, 1 - chances, ops.full([rows, 1], 0, FLOAT32)], 1)
    beats = ops.gather(listed, ops.constant(sources, INT64), 1)
    loses, identity = ops.transpose(beats, [0, 2, 1]), ops.constant(np.eye(classes), FLOAT32)
    q = ops.reduce("sum", loses * loses, [2], keepdims=True) * identity - beats * loses

    def residuals(p: Value) -> Value:
        slopes = ops.reduce("sum", q * ops.unsqueeze(p, [1]), [2])
        return slopes - ops.reduce("sum", p * slopes, [1], keepdims=True)

    def improve(index: Value, p: Value) -> list[Value]:
        own = ops.gather(identity, index)
        p = p - own * residuals(p) / ops.gather(ops.gather(q, index, 1), ops.reshape(index, [1]), 1)
        return [p / ops.reduce("sum", p, [1], keepdims=True)]

    def step(count: Value, p: Value) -> list[Value]:
        error = ops.reduce("max", abs(residuals(p)), [1], keepdims=True)
        is_open = error >= _COUPLING_TOLERANCE / classes
        any_open = ops.reduce("sum", ops.cast(is_open, INT64), [0, 1]) > 0
        (better,) = ops.for_loop(classes, [p], improve)
        again = any_open & (count + 1 < _MAX_COUPLING_PASSES)
        return [again, count + 1, ops.where(is_open, better, p)]

    start = [ops.from_dims(0), ops.full([rows, classes], 1 / classes, FLOAT32)]
    return ops.while_loop(ops.constant(True), start, step)[1]
