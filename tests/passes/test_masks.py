"""Masks that compare positions become ranges of keys, and nothing else does."""

import numpy as np
import pytest

from ferrule import ops
from ferrule.ops.nn.attention import Attention
from passes.support import build, optimize_and_compare

LOWEST = float(np.finfo(np.float32).min)
BUFFER = np.tri(9, dtype=np.float32)


def queries(m, n):
    return ops.positions([m, n], 0) + (n - m)


def data(x):
    """An integer for each query, and some at the ends of the type."""
    return ops.cast(ops.narrow(x, 1, 0, 1) * 1e19, np.int64)


def sliced(array, m, n):
    return ops.narrow(ops.narrow(ops.constant(array), 0, n - m, m), 1, 1, n)


RANGES = {
    "causal": (lambda m, n, x: ops.iota(n) <= queries(m, n), {"end"}),
    "negated": (lambda m, n, x: ~(ops.iota(n) + 3 >= queries(m, n) + 3), {"end"}),
    "triangle": (lambda m, n, x: ops.unsqueeze(ops.triangle(m, n, -1), [0]), {"end"}),
    "upper": (lambda m, n, x: ops.triangle(m, n, 1, upper=True), {"start"}),
    "transposed": (lambda m, n, x: ops.transpose(ops.triangle(n, m), [1, 0]), {"start"}),
    "window": (
        lambda m, n, x: ~((ops.iota(n) > queries(m, n)) | (queries(m, n) - ops.iota(n) >= 2)),
        {"start", "end"},
    ),
    "distance": (lambda m, n, x: abs(queries(m, n) - ops.iota(n)) <= 1, {"start", "end"}),
    "ones": (
        lambda m, n, x: ops.not_equal(
            ops.where(ops.triangle(m, n), ops.full([m, n], 1, "f4"), 0), 0
        ),
        {"end"},
    ),
    "buffer": (lambda m, n, x: sliced(BUFFER, m, n) > 0, {"end"}),
    "holes": (lambda m, n, x: sliced(BUFFER * (np.arange(9) != 1), m, n) > 0, {"end"}),
    "sliced": (lambda m, n, x: ops.narrow(ops.triangle(m, n + 2, 1), 1, 2, n), {"end"}),
    "padded": (lambda m, n, x: ops.triangle(m, n) & (x > 0), {"end", "mask"}),
    "lengths": (lambda m, n, x: ops.iota(n) - 2 <= data(x), {"end"}),
}
OTHERS = {
    "either": lambda m, n, x: ops.triangle(m, n) | (x > 0),
    "both_false": lambda m, n, x: ~(ops.triangle(m, n) & (x > 0)),
    "wrapping": lambda m, n, x: ops.iota(n) + data(x) < 3,
    "doubled": lambda m, n, x: ops.iota(n) + ops.iota(n) < queries(m, n),
    "strided": lambda m, n, x: ops.narrow(ops.triangle(m, 2 * n), 1, 0, n, 2),
    "by_query": lambda m, n, x: queries(m, n) < 3,
    "reshaped": lambda m, n, x: ops.reshape(ops.triangle(n, m), [m, n]),
}
FORMS = {
    "replaced": lambda s, seen, x: ops.where(~seen, -np.inf, s),
    "added": lambda s, seen, x: s + (1 - ops.cast(seen, np.float32)) * LOWEST,
    "biased": lambda s, seen, x: s + ops.where(seen, x, -np.inf),
}


def operands(mask, form, symbolic=True, keys="n"):
    def model(q, k, v, x):
        scores = ops.matmul(q, ops.move_axis(k, -1, -2))
        return ops.matmul(ops.softmax(form(scores, mask(*x.shape, x), x)), v)

    graph = build(model, ["h", "m", 2], ["n", 2], ["n", 3], ["m", keys], symbolic=symbolic)
    optimize_and_compare(graph)
    (node,) = (node for node in graph.body if isinstance(node.op, Attention))
    return set(node.op.named(node.inputs[3:])) - {"bias"}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("name", RANGES)
def test_ranges_are_found(name, form, symbolic):
    mask, expected = RANGES[name]
    found = operands(mask, FORMS[form], symbolic)
    assert expected <= found
    assert ("mask" in found) == ("mask" in expected) or name == "holes"


@pytest.mark.parametrize("name", OTHERS)
def test_look_alikes_stay_masks(name):
    assert operands(OTHERS[name], FORMS["replaced"]) == {"mask"}


@pytest.mark.parametrize("name", ["causal", "upper", "padded"])
def test_a_mask_of_one_column_covers_every_key(name):
    assert operands(RANGES[name][0], FORMS["added"], keys="one") == RANGES[name][1]


@pytest.mark.parametrize(("fill", "expected"), [(-np.inf, {"end"}), (LOWEST, set())])
def test_only_an_infinite_fill_absorbs_another_mask(fill, expected):
    def form(scores, seen, x):
        zero, padding = ops.constant(0, np.float32), ops.narrow(x, 0, 0, 1) > 0
        return scores + (ops.where(padding, zero, fill) + ops.where(seen, zero, fill))

    assert operands(RANGES["causal"][0], form) == expected
