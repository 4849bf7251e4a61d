import numpy as np
import pytest

from ferrule import ops
from passes.support import weights


def embedded(x, table, spelling=lambda mask: ops.cast(mask, "float32")):
    indices = ops.cast(x * 3, "int32")  # some are negative, and some too large
    return ops.matmul(spelling(ops.one_hot(indices, table.shape[0])), table)


@pytest.mark.parametrize("depth", [4, 5000])
def test_a_one_hot_product_is_a_lookup(optimized, depth):
    table = weights(depth, 3)
    for options in {}, {"spelling": lambda mask: ops.where(mask, ops.constant(1, "float32"), 0)}:
        names = optimized(lambda x, options=options: embedded(x, table, **options), ["b", "n"])
        assert (names[-1], "matmul" in names) == ("gather", False)


def test_its_bias_and_activation_go_into_the_table(optimized):
    names = optimized(lambda x: ops.tanh(embedded(x, weights(4, 3)) - weights(3)), ["b", "n"])
    assert names[-1] == "gather"


def test_a_constant_for_each_position_stays_outside_it(optimized):
    assert optimized(lambda x: embedded(x, weights(4, 3)) + weights(3, 1), ["b", 3])[-1] == "add"


def by_mask(x, ramp):
    mask = ops.equal(ops.cast(x, "int64"), ops.constant(ramp, "int64"))
    return ops.matmul(ops.cast(mask, "float32"), weights(3, 2))


@pytest.mark.parametrize(
    ("function", "shape"),
    [
        (lambda x: embedded(x, ops.constant([[1, 2], [np.inf, 3]], "float32")), ["b", "n"]),
        (lambda x: embedded(x, weights(4, 3), lambda m: ops.where(m, weights(), 0)), ["b", "n"]),
        (lambda x: by_mask(x, [0, 2, 1]), ["n", 1]),
        (lambda x: by_mask(x, [0, 1, 2]), ["n", 3]),
        (lambda x: by_mask(x, [[0], [1], [2]]), [1, 3]),
    ],
    ids=["infinite", "not one", "shuffled", "several indices", "down the rows"],
)
def test_a_look_alike_stays_a_product(optimized, function, shape):
    assert "matmul" in optimized(function, shape)


@pytest.mark.parametrize(
    ("indices", "name"),
    [([1, 3, 5], "slice"), ([6, 5, 4], "slice"), ([1, 3, 4], "gather"), ([2, 2], "gather")],
)
def test_evenly_spaced_indices_are_a_slice(optimized, indices, name):
    chosen = ops.constant(indices, "int64")
    assert optimized(lambda x: ops.gather(x, chosen, 1), ["b", 7]) == [name]
