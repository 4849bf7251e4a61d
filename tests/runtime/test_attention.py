"""Attention over several blocks of keys and of queries, whose sums are rescaled on the way."""

import numpy as np
import pytest

import ferrule
from ferrule import ops
from ferrule.ir import evaluate
from samples.sample import Sample, assert_close, noise

pytestmark = pytest.mark.usefixtures("isa")

QUERIES, KEYS = 163, 611


def check(*operands, zero_rows="none"):
    def build(*values):
        return ops.attention(*values, scale=0.3, zero_rows=zero_rows)

    graph, feeds = Sample("", build, *operands).graph()
    results = list(ferrule.compile(graph, threads=1).run(feeds).values())
    assert_close(results, list(evaluate(graph, feeds).values()))
    np.testing.assert_equal(list(ferrule.compile(graph).run(feeds).values()), results)
    return results[0]


def operands():
    return noise(QUERIES, 13), noise(KEYS, 13), noise(KEYS, 21)


@pytest.mark.parametrize("slope", [-0.5, -0.01, 0.01, 0.05])
def test_the_greatest_score_may_come_in_any_block(slope):
    check(*operands(), slope * np.arange(KEYS, dtype=np.float32))


@pytest.mark.parametrize("zero_rows", ["none", "masked", "nan"])
def test_whole_blocks_and_rows_may_be_masked_or_spoiled(zero_rows):
    bias = noise(QUERIES, KEYS)
    bias[0] = bias[1, :500] = bias[2, 100:] = bias[3, 100:500] = -np.inf
    bias[4, 0], bias[5, -1], bias[150, 300] = np.nan, np.nan, np.inf
    result = check(*operands(), bias, zero_rows=zero_rows)
    spoilt = {"none": [0, 4, 5, 150], "masked": [4, 5, 150], "nan": []}[zero_rows]
    assert np.isnan(result).any(1).nonzero()[0].tolist() == spoilt


def test_a_weight_of_zero_does_not_hide_a_value_that_is_not_finite():
    query, key, value = operands()
    query[7], value[400, 3] = np.nan, np.nan
    result = check(query, key, value, zero_rows="nan")
    assert np.isnan(result[7]).nonzero()[0].tolist() == [3]
