"""Attention over several blocks of keys and of queries, whose sums are rescaled on the way."""

import numpy as np
import pytest

import ferrule
from ferrule import ops
from ferrule.ir import as_dtype, evaluate
from runtime.methods import methods
from samples.sample import Sample, assert_close, noise

pytestmark = pytest.mark.usefixtures("isa")

KEYS = 611
LOWEST = float(np.finfo(np.float32).min)


@pytest.fixture(params=[7, 163])
def queries(request):
    """Few enough for the keys to be split, and enough for several panels."""
    return request.param


def check(query, key, value, *, stored="float32", **options):
    given = {name: x for name, x in options.items() if isinstance(x, np.ndarray)}

    def build(query, key, value, *optional):
        cache = (ops.cast(x, np.float32) for x in (key, value))
        named = dict(zip(given, optional, strict=True))
        return ops.attention(query, *cache, scale=0.3, **(options | named))

    cache = (x.astype(as_dtype(stored)) for x in (key, value))
    graph, feeds = Sample("", build, query, *cache, *given.values()).graph()
    model = ferrule.compile(graph, threads=1)
    results = list(model.run(feeds).values())
    assert methods(model) == ["split_attention" if query.shape[-2] <= 8 else "flash_attention"]
    assert_close(results, list(evaluate(graph, feeds).values()))
    np.testing.assert_equal(list(ferrule.compile(graph).run(feeds).values()), results)
    return results[0]


def operands(queries):
    return noise(queries, 13), noise(KEYS, 13), noise(KEYS, 21)


def last_positions(queries):
    return np.arange(KEYS - queries, KEYS, dtype=np.int64).reshape(-1, 1)


@pytest.mark.parametrize("slope", [-0.5, -0.01, 0.01, 0.05])
def test_the_greatest_score_may_come_in_any_block(queries, slope):
    check(*operands(queries), bias=slope * np.arange(KEYS, dtype=np.float32))


@pytest.mark.parametrize("zero_rows", ["none", "masked", "nan"])
def test_whole_blocks_and_rows_may_be_masked_or_spoiled(queries, zero_rows):
    bias, last = noise(queries, KEYS), queries - 1
    bias[0] = bias[1, :500] = bias[2, 100:] = bias[3, 100:500] = -np.inf
    bias[4, 0], bias[5, -1], bias[last, 300] = np.nan, np.nan, np.inf
    result = check(*operands(queries), bias=bias, zero_rows=zero_rows)
    spoilt = {"none": [0, 4, 5, last], "masked": [4, 5, last], "nan": []}[zero_rows]
    assert np.isnan(result).any(1).nonzero()[0].tolist() == spoilt


@pytest.mark.parametrize("stored", ["float32", "float16"])
def test_a_weight_of_zero_does_not_hide_a_value_that_is_not_finite(queries, stored):
    query, key, value = operands(queries)
    query[6], value[400, 3] = np.nan, np.nan
    result = check(query, key, value, zero_rows="nan", stored=stored)
    assert np.isnan(result[6]).nonzero()[0].tolist() == [3]


@pytest.mark.parametrize("stored", ["float32", "float16", "bfloat16"])
def test_groups_of_heads_read_a_window_of_a_cache_as_it_is_stored(queries, stored):
    at, cache = last_positions(queries), (noise(2, 1, KEYS, 70), noise(2, 1, KEYS, 81))
    check(noise(2, 3, queries, 70) / 2, *cache, start=at - 250, end=at + 1, stored=stored)


@pytest.mark.parametrize("hiding", ["add", "replace"])
@pytest.mark.parametrize("mask", [(KEYS,), (2, 1, KEYS)])
def test_every_operand_at_once(queries, hiding, mask):
    query, key, value = operands(queries)
    at, sink = last_positions(queries), np.float32([[[-np.inf]], [[3]]])
    given = {"bias": noise(queries, KEYS), "mask": noise(*mask) > 0, "start": at - 300, "end": at}
    check(np.stack([query, -query]), key, value, **given, sink=sink, softcap=2, hiding=hiding)


@pytest.mark.parametrize(
    ("hiding", "fill"),
    [("add", -np.inf), ("add", LOWEST), ("add", -4.0), ("replace", LOWEST), ("replace", -1e4)],
)
def test_a_query_that_sees_nothing_or_little_weighs_the_hidden_keys(queries, hiding, fill):
    end, bias = np.full((queries, 1), 20, np.int64), np.zeros((queries, 1), np.float32)
    end[1], end[2], bias[-1] = 0, np.iinfo(np.int64).min, -1e30
    check(*operands(queries), bias=bias, end=end, hiding=hiding, fill=fill)


@pytest.mark.parametrize("hiding", ["add", "replace"])
@pytest.mark.parametrize(("operand", "number"), [(1, np.nan), (1, 1e12), (2, np.inf)])
@pytest.mark.parametrize("key", [3, 600])
def test_a_hidden_key_counts_if_it_is_not_ordinary(queries, hiding, operand, number, key):
    given, start = operands(queries), np.full((1, 1), 200, np.int64)
    given[operand][key, 2] = number
    check(*given, start=start, end=start + 30, hiding=hiding, fill=-1e4)


def test_a_query_gives_the_same_bits_alone_as_among_a_few():
    (query, key, value), at = operands(7), last_positions(7)
    together = check(query, key, value, end=at + 1)
    np.testing.assert_equal(check(query[2:3], key[:-4], value[:-4]), together[2:3])
