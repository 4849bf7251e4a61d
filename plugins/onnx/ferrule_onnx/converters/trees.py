"""The tree ensembles of `ai.onnx.ml`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ferrule import ModelError, UnsupportedError, ops
from ferrule.frontend import ConverterMap, choose, quoted
from ferrule.ir import FLOAT32, FLOAT64, INT64, Array, Value
from ferrule_onnx.forests import MODES, Branches, Votes, aggregate
from ferrule_onnx.scores import (
    TRANSFORM_NAMES,
    as_rows,
    best_of,
    class_labels,
    of_both,
    one_of_two,
    transformed,
)

converters = ConverterMap()

_FUNCTIONS = ("AVERAGE", "SUM", "MIN", "MAX")
_LEAF = -1
_MODE_NUMBERS = {"LEAF": _LEAF} | {f"BRANCH_{mode}": number for number, mode in enumerate(MODES)}
_HINTS = ("nodes_hitrates", "nodes_hitrates_as_tensor")


@converters.add("ai.onnx.ml::TreeEnsemble", since=5, ignores=_HINTS[:1])
def tree_ensemble(
    x: Value,
    *,
    leaf_targetids: Sequence[int],
    leaf_weights: Array,
    n_targets: int,
    nodes_falseleafs: Sequence[int],
    nodes_falsenodeids: Sequence[int],
    nodes_featureids: Sequence[int],
    nodes_modes: Array,
    nodes_splits: Array,
    nodes_trueleafs: Sequence[int],
    nodes_truenodeids: Sequence[int],
    tree_roots: Sequence[int],
    aggregate_function: int = 1,
    membership_values: Array | None = None,
    nodes_missing_value_tracks_true: Sequence[int] = (),
    post_transform: int = 0,
) -> Value:
    rows = as_rows(x, FLOAT64 if x.dtype == FLOAT64 else FLOAT32)
    modes, features, true, false, true_is_leaf, false_is_leaf, nan_holds = _columns(
        nodes_modes,
        nodes_featureids,
        nodes_truenodeids,
        nodes_falsenodeids,
        nodes_trueleafs,
        nodes_falseleafs,
        nodes_missing_value_tracks_true or [0] * len(nodes_featureids),
    )
    children, is_leaf = (
        np.column_stack([true, false]),
        np.column_stack([true_is_leaf, false_is_leaf]),
    )
    _require_lengths(modes, nodes_splits)
    _require_lengths(leaf_targetids, leaf_weights)
    roots = np.array(tree_roots, INT64)
    if (
        (children < 0).any()
        or (roots < 0).any()
        or (children[is_leaf != 0] >= len(leaf_weights)).any()
    ):
        raise ModelError("a tree leads to a node that does not exist")
    listed = np.zeros(0) if membership_values is None else membership_values.astype(rows.dtype)
    members = np.split(listed, np.flatnonzero(np.isnan(listed)) + 1)[:-1]  # NaN ends each set
    places = np.where(is_leaf, ~children, children)
    thresholds = nodes_splits.astype(rows.dtype)
    branches = Branches(modes, features, thresholds, nan_holds != 0, places, members)
    votes = Votes(np.arange(len(leaf_weights)), np.array(leaf_targetids, INT64), leaf_weights)
    function = choose("aggregate_function", aggregate_function, dict(enumerate(_FUNCTIONS)))
    scores = aggregate(rows, roots, branches, votes, n_targets, function)
    transform = choose("post_transform", post_transform, TRANSFORM_NAMES)
    return ops.cast(transformed(scores, transform), x.dtype)


@converters.add("ai.onnx.ml::TreeEnsembleRegressor", ignores=_HINTS)
def tree_ensemble_regressor(
    x: Value,
    *,
    n_targets: int,
    aggregate_function: str = "SUM",
    post_transform: str = "NONE",
    **attributes: Any,
) -> Value:
    listed = _Listed(x, "target", attributes)
    function = choose("aggregate_function", aggregate_function, {name: name for name in _FUNCTIONS})
    scores = listed.plus_base(listed.aggregate(n_targets, function))
    if n_targets == 1 and post_transform != "PROBIT":
        post_transform = "NONE"  # as in ONNX Runtime, which converters are written against
    return ops.cast(transformed(scores, post_transform), FLOAT32)


@converters.add("ai.onnx.ml::TreeEnsembleClassifier", ignores=_HINTS)
def tree_ensemble_classifier(
    x: Value,
    *,
    classlabels_int64s: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
    post_transform: str = "NONE",
    **attributes: Any,
) -> tuple[Value, Value]:
    labels, listed = (
        class_labels(classlabels_int64s, classlabels_strings),
        _Listed(x, "class", attributes),
    )
    classes = len(classlabels_int64s) + len(classlabels_strings)
    if classes != 2 or listed.votes.targets.any() or listed.base.size > 1:
        scores = listed.plus_base(listed.aggregate(classes, "SUM"))
        return best_of(labels, scores), ops.cast(transformed(scores, post_transform), FLOAT32)
    # Converters file the second class's one score under the first. ONNX Runtime takes it for a
    # probability if no leaf is negative.
    score = listed.plus_base(listed.aggregate(1, "SUM"))
    is_probability = bool((listed.votes.weights >= 0).all())
    scores = of_both(score, post_transform, is_probability=is_probability)
    return one_of_two(labels, score > 0.5 * is_probability), ops.cast(scores, FLOAT32)


class _Listed:
    """Trees as the older operators list them: branches and leaves together, by tree and id."""

    def __init__(self, x: Value, voter: str, attributes: dict[str, Any]) -> None:
        self._unread = dict(attributes)
        thresholds = self._numbers("nodes_values")
        self._rows = as_rows(x, FLOAT64 if FLOAT64 in (x.dtype, thresholds.dtype) else FLOAT32)
        self.base, weights = self._numbers("base_values"), self._numbers(f"{voter}_weights")
        names = self._take("nodes_modes")
        numbers = {name: choose("nodes_modes", name, _MODE_NUMBERS) for name in set(names)}
        modes, trees, ids, features, true, false, nan_holds = _columns(
            list(map(numbers.get, names)),
            *(
                self._take(f"nodes_{x}ids")
                for x in ("tree", "node", "feature", "truenode", "falsenode")
            ),
            self._take("nodes_missing_value_tracks_true") or [0] * len(names),
        )
        voting = _columns(*(self._take(f"{voter}_{x}ids") for x in ("tree", "node", "")))
        if self._unread:
            unread = ", ".join(map(quoted, self._unread))
            raise UnsupportedError(f"its converter does not read the attribute {unread}")
        _require_lengths(modes, thresholds)
        _require_lengths(voting[0], weights)

        is_branch = modes != _LEAF
        places = np.where(is_branch, np.cumsum(is_branch) - 1, -np.cumsum(~is_branch))
        index = _NodeIndex(trees, ids)
        children = [places[index.find(trees[is_branch], side[is_branch])] for side in (true, false)]
        self._roots = places[np.sort(np.unique(trees, return_index=True)[1])]
        self._branches = Branches(
            modes[is_branch],
            features[is_branch],
            thresholds[is_branch].astype(self._rows.dtype),
            nan_holds[is_branch] != 0,
            np.column_stack(children),
        )
        voters = places[index.find(voting[0], voting[1])]
        self.votes = Votes(*(item[voters < 0] for item in (~voters, voting[2], weights)))

    def aggregate(self, targets: int, function: str) -> Value:
        """See `forests.aggregate`."""
        return aggregate(self._rows, self._roots, self._branches, self.votes, targets, function)

    def plus_base(self, scores: Value) -> Value:
        """With the attribute `base_values` added."""
        if self.base.size not in (0, scores.shape[1]):
            raise ModelError(f"it has {self.base.size} base values for {scores.shape[1]} scores")
        return scores + ops.constant(self.base, scores.dtype) if self.base.size else scores

    def _take(self, name: str) -> Sequence[Any]:
        return tuple(self._unread.pop(name, ()))

    def _numbers(self, name: str) -> Array:
        listed, tensor = self._take(name), self._unread.pop(f"{name}_as_tensor", None)
        return np.array(listed, FLOAT32) if tensor is None else np.ravel(tensor)


class _NodeIndex:
    """Finds nodes by their tree and their id within it."""

    def __init__(self, trees: Array, ids: Array) -> None:
        keys = self._key(trees, ids)
        self._order = np.argsort(keys, kind="stable")
        self._keys = keys[self._order]
        if not keys.size or (self._keys[1:] == self._keys[:-1]).any():
            raise ModelError("it has no nodes, or two of one tree have the same id")

    def find(self, trees: Array, ids: Array) -> Array:
        """The positions of some nodes in the lists."""
        keys = self._key(trees, ids)
        found = np.minimum(np.searchsorted(self._keys, keys), len(self._keys) - 1)
        if (missing := np.flatnonzero(self._keys[found] != keys)).size:
            raise ModelError(f"tree {trees[missing[0]]} has no node {ids[missing[0]]}")
        return np.asarray(self._order[found])

    @staticmethod
    def _key(trees: Array, ids: Array) -> Array:
        if max(abs(trees).max(initial=0), abs(ids).max(initial=0)) >= 2**31:
            raise ModelError("the id of a tree or a node is out of range")
        return np.asarray(trees * 2**32 + ids)


def _columns(*lists: Any) -> list[Array]:
    _require_lengths(*lists)
    return [np.array(items, INT64) for items in lists]


def _require_lengths(*lists: Any) -> None:
    if len(lengths := set(map(len, lists))) > 1:
        raise ModelError(f"its lists of nodes or of votes differ in length: {sorted(lengths)}")
