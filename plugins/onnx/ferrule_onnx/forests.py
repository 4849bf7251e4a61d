"""From the ways in which ONNX-ML writes trees to an `ops.Forest`, whose only test is `x <= t`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ferrule import ModelError, ops
from ferrule.ir import INT32, INT64, Array, Value

MODES = ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ", "MEMBER")
_LEQ, _LT, _GTE, _GT, _EQ, _NEQ, _MEMBER = range(len(MODES))


class Branches(NamedTuple):
    """ONNX's branches. A *place* is an index among them, or `~i` for leaf `i`.

    Attributes:
        modes: Indices into `MODES`.
        children: `[branches, 2]`, the places for a test that holds and for one that fails.
        members: The values of each branch whose mode is MEMBER.
    """

    modes: Array
    features: Array
    thresholds: Array
    nan_holds: Array
    children: Array
    members: Sequence[Array] = ()


class Votes(NamedTuple):
    """Each weight that a leaf gives to a target. A leaf may give any number."""

    leaves: Array
    targets: Array
    weights: Array


def aggregate(
    rows: Value, roots: Array, branches: Branches, votes: Votes, targets: int, function: str
) -> Value:
    """`[rows, targets]`: the SUM, AVERAGE, MIN or MAX of the votes. A target with none gets 0."""
    if votes.targets.size and not 0 <= votes.targets.min() <= votes.targets.max() < targets:
        raise ModelError(f"a leaf votes for none of the {targets} targets")
    if (
        branches.features.size
        and not 0 <= branches.features.min() <= branches.features.max() < 2**31
    ):
        raise ModelError("a branch tests a feature that no row can have")
    places = np.concatenate([roots, branches.children.ravel()])
    if places.max(initial=-1) >= len(branches.modes):
        raise ModelError("a tree leads to a node that does not exist")
    leaves = 1 + max(int((~places).max(initial=0)), int(votes.leaves.max(initial=0)))
    roots, tests, owners = _in_order(roots, _as_tests(branches), leaves)

    def sums(columns: Array, table: Array, count: int) -> Value:
        tables = roots.astype(INT32), columns.astype(INT32), *tests, table.astype(rows.dtype)
        return ops.trees(rows, ops.Forest(*tables), count)

    if function in ("SUM", "AVERAGE"):
        columns, width = _spans(votes, owners, len(roots), targets)
        table = np.zeros((leaves, width))
        reached = owners[votes.leaves] >= 0
        leaf, target, weight = (item[reached] for item in votes)
        np.add.at(table, (leaf, target - columns[owners[leaf]]), weight)
        total = sums(columns, table, targets)
        return total / len(roots) if function == "AVERAGE" else total
    # Each tree gets columns of its own, among which the extreme is then taken.
    extreme, unvoted = (np.minimum, np.inf) if function == "MIN" else (np.maximum, -np.inf)
    table = np.full((leaves, targets), unvoted)
    extreme.at(table, (votes.leaves, votes.targets), votes.weights)
    each = sums(np.arange(len(roots)) * targets, table, len(roots) * targets)
    each = ops.reshape(each, [rows.shape[0], len(roots), targets])
    best = ops.reduce("min" if function == "MIN" else "max", each, [1])
    return ops.where(ops.equal(best, unvoted), 0, best)


def _spans(votes: Votes, owners: Array, trees: int, targets: int) -> tuple[Array, int]:
    """Each tree's first target, and a width that covers any tree's. Boosted trees have just one."""
    tree = owners[votes.leaves]
    if (tree == trees).any():
        return np.zeros(trees, INT64), targets
    first, last = np.full(trees, targets), np.zeros(trees, INT64)
    np.minimum.at(first, tree[tree >= 0], votes.targets[tree >= 0])
    np.maximum.at(last, tree[tree >= 0], votes.targets[tree >= 0])
    width = int((last - first).max(initial=0)) + 1
    return np.minimum(first, targets - width), width


class _Tests(NamedTuple):
    """The tables of an `ops.Forest` that have a row for each branch."""

    features: Array
    thresholds: Array
    nan_goes_right: Array
    children: Array


def _below(thresholds: Array) -> Array:
    """The `t` for which `x <= t` says that `x` is under these. Nothing is at most NaN."""
    lowest = np.array(-np.inf, thresholds.dtype)
    return np.where(
        thresholds == lowest, np.array(np.nan, lowest.dtype), np.nextafter(thresholds, lowest)
    )


def _as_tests(branches: Branches) -> _Tests:
    modes, features, thresholds, nan_holds, children, members = branches
    if ((modes < 0) | (modes >= len(MODES))).any() or (modes == _MEMBER).sum() != len(members):
        raise ModelError("a branch has an unknown mode, or lacks its set of values")
    nan_holds = nan_holds | (modes == _NEQ)
    is_swapped = (np.isin(modes, (_GT, _GTE)) & ~np.isnan(thresholds)) | (modes == _NEQ)
    tests = _Tests(
        features,
        np.where(np.isin(modes, (_LT, _GTE)), _below(thresholds), thresholds),
        nan_holds == is_swapped,
        np.where(is_swapped[:, None], children[:, ::-1], children),
    )
    sets = iter(members)
    matching = np.flatnonzero(modes >= _EQ)
    values = [next(sets) if modes[at] == _MEMBER else thresholds[at : at + 1] for at in matching]
    return _with_searches(tests, matching, values)


def _with_searches(tests: _Tests, branches: Array, sets: Sequence[Array]) -> _Tests:
    """Make each of these `branches` go left for the values of a set, by a binary search."""
    added: list[tuple[int, float, bool, int, int]] = []

    def search(origin: int, edges: Array, first: int, last: int) -> int:
        """The place that decides among intervals `first` to `last`. The odd ones are members."""
        if first == last:
            return int(tests.children[origin, 1 - first % 2])
        middle = (first + last) // 2
        sides = search(origin, edges, first, middle), search(origin, edges, middle + 1, last)
        # NaN goes as the least member does, or as a number below that.
        nan_goes_right = middle == 0 and not tests.nan_goes_right[origin]
        added.append((tests.features[origin], edges[middle], nan_goes_right, *sides))
        return len(tests.features) + len(added) - 1

    for origin, values in zip(branches, sets, strict=True):
        members = np.unique(values[~np.isnan(values)]).astype(tests.thresholds.dtype)
        if not members.size:
            tests.thresholds[origin] = np.nan
            continue
        edges = np.column_stack([_below(members), members]).ravel()
        search(origin, edges, 0, len(edges))
        _, threshold, nan_goes_right, *children = added.pop()
        tests.thresholds[origin], tests.nan_goes_right[origin] = threshold, nan_goes_right
        tests.children[origin] = children
    if not added:
        return tests
    *columns, left, right = map(np.array, zip(*added, strict=True))
    more = (*columns, np.column_stack([left, right]))
    return _Tests(
        *(np.concatenate([a, b.astype(a.dtype)]) for a, b in zip(tests, more, strict=True))
    )


def _in_order(roots: Array, tests: _Tests, leaves: int) -> tuple[Array, _Tests, Array]:
    """The branches tree by tree, and level by level within each, and then the tree of each leaf.

    That is -1 for a leaf of no tree, and the number of trees for one that several share.
    """
    count, trees = len(tests.features), np.arange(len(roots))
    # A negative place indexes these from the end, so they serve the leaves too.
    first, last = np.full(count + leaves, len(roots)), np.full(count + leaves, -1)
    np.minimum.at(first, roots, trees)
    np.maximum.at(last, roots, trees)
    parents = np.bincount(tests.children[tests.children >= 0], minlength=count)
    levels, level = [], np.flatnonzero(parents == 0)
    while level.size:
        levels.append(level)
        children = tests.children[level].ravel()
        np.minimum.at(first, children, first[level].repeat(2))
        np.maximum.at(last, children, last[level].repeat(2))
        children = children[children >= 0]
        np.subtract.at(parents, children, 1)
        level = np.unique(children[parents[children] == 0])
    if parents.any():
        raise ModelError("a tree has a cycle")
    order = np.concatenate([np.zeros(0, INT64), *levels])
    order = order[np.argsort(last[order], kind="stable")]
    moved = np.concatenate([np.argsort(order), np.arange(-leaves, 0)]).astype(INT32)
    ordered = _Tests(
        tests.features[order].astype(INT32),
        tests.thresholds[order],
        tests.nan_goes_right[order],
        moved[tests.children[order]],
    )
    owners = np.where((first == last) | (last < 0), last, len(roots))[count:][::-1]
    return moved[roots], ordered, owners
