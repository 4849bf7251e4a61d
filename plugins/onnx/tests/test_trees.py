"""Tree ensembles of every mode, on values that sit on their thresholds."""

import itertools

import numpy as np
import pytest
from onnx import numpy_helper

import ferrule
from harness import check_model, single_node

VALUES = np.float32([-np.inf, -1.5, -0.0, 0.0, 1e-45, 1, np.nextafter(np.float32(1), 2), np.inf])
ROWS = np.random.default_rng(0).choice([*VALUES, np.nan], (67, 3)).astype(np.float32)
MODES = [f"BRANCH_{mode}" for mode in ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ")]


def listed(voter, targets, weights=(-1, 1), trees=9):
    """Full trees of seven branches, whose leaves each vote for all of `targets(tree)`."""
    generator, count = np.random.default_rng(trees), 15 * trees
    tree_ids, ids = np.divmod(np.arange(count), 15)
    votes = [(t, leaf, k) for t in range(trees) for leaf in range(7, 15) for k in targets(t)]
    lists = {
        "nodes_treeids": tree_ids,
        "nodes_nodeids": ids,
        "nodes_featureids": generator.integers(3, size=count),
        "nodes_modes": np.where(ids < 7, generator.choice(MODES, count), "LEAF"),
        "nodes_values": generator.choice(VALUES, count),
        "nodes_missing_value_tracks_true": generator.integers(2, size=count),
        "nodes_truenodeids": (2 * ids + 2) * (ids < 7),
        "nodes_falsenodeids": (2 * ids + 1) * (ids < 7),
        f"{voter}_weights": generator.uniform(*weights, len(votes)),
    }
    lists |= zip((f"{voter}_{x}ids" for x in ("tree", "node", "")), np.array(votes).T, strict=True)
    return {name: items.tolist() for name, items in lists.items()}


def node(op_type, x=ROWS, version=3, **attributes):
    model, feeds = single_node(op_type, x, domain="ai.onnx.ml", **attributes)
    model.opset_import[1].version = version
    return model, feeds


@pytest.mark.parametrize("function", ["SUM", "AVERAGE", "MIN", "MAX"])
def test_regressor(function):
    trees = listed("target", lambda tree: [tree % 2, 2][: 1 + (tree == 4)])
    more = {"n_targets": 3, "base_values": [1.0, 2.0, 3.0], "aggregate_function": function}
    check_model(*node("TreeEnsembleRegressor", **trees, **more), atol=1e-5)


def test_features_in_float64_are_not_rounded():
    x = ROWS.astype(np.float64) * (1 + 1e-12)
    trees = listed("target", lambda _: [0])
    check_model(*node("TreeEnsembleRegressor", x, n_targets=1, **trees), atol=1e-5)


@pytest.mark.parametrize(
    ("labels", "targets", "weights", "transform"),
    [
        ("abc", lambda _: range(3), (0, 1), "NONE"),
        ("abc", lambda tree: [tree % 3], (-1, 1), "SOFTMAX"),
        ("ab", lambda _: [0], (0, 0.11), "NONE"),
        ("ab", lambda _: [0], (-1, 1), "NONE"),
        ("ab", lambda _: [0], (-1, 1), "LOGISTIC"),
    ],
)
def test_classifier(labels, targets, weights, transform):
    given = listed("class", targets, weights) | {"classlabels_strings": list(labels)}
    model, feeds = node("TreeEnsembleClassifier", outputs=2, post_transform=transform, **given)
    check_model(model, feeds, atol=1e-5)


def test_sets_of_any_size():
    sets = [VALUES[[0]], VALUES[[5, 1, 2]], VALUES[[7, 4, 6, 5, 1]]]
    for members, nan_holds in itertools.product(sets, (0, 1)):
        model, feeds = node(
            "TreeEnsemble",
            version=5,
            n_targets=1,
            tree_roots=[0],
            nodes_modes=numpy_helper.from_array(np.uint8([6])),
            nodes_splits=numpy_helper.from_array(np.float32([0])),
            membership_values=numpy_helper.from_array(np.float32([*members, np.nan])),
            nodes_missing_value_tracks_true=[nan_holds],
            nodes_featureids=[1],
            nodes_truenodeids=[1],
            nodes_falsenodeids=[0],
            nodes_trueleafs=[1],
            nodes_falseleafs=[1],
            leaf_targetids=[0, 0],
            leaf_weights=numpy_helper.from_array(np.float32([0, 1])),
        )
        expected = np.isin(ROWS[:, 1], members) | (np.isnan(ROWS[:, 1]) & bool(nan_holds))
        assert ferrule.compile(model).run(feeds)["out0"].ravel().tolist() == expected.tolist()


@pytest.mark.parametrize(
    ("name", "value", "reason"),
    [
        ("nodes_truenodeids", 0, "has a cycle"),
        ("nodes_truenodeids", 99, "tree 0 has no node 99"),
        ("nodes_nodeids", 2, "the same id"),
        ("nodes_featureids", -1, "no row can have"),
        ("nodes_featureids", 3, "more than the 3 features"),
        ("target_ids", 1, "none of the 1 targets"),
    ],
)
def test_a_damaged_tree_is_named(name, value, reason):
    trees = listed("target", lambda _: [0], trees=2)
    trees[name][1] = value
    model, feeds = node("TreeEnsembleRegressor", n_targets=1, **trees)
    with pytest.raises(ferrule.FerruleError, match=f"node 'node'.*{reason}"):
        ferrule.compile(model).run(feeds)
