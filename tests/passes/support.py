"""Building small graphs, and holding an optimised graph against the original."""

import numpy as np

from ferrule import ops
from ferrule.ir import Builder, Kind, Symbol, TensorType, Value, evaluate, kind, verify
from ferrule.passes import optimize

SIZES = {"b": 2, "h": 3, "m": 4, "n": 5, "one": 1, "zero": 0}
"""A size in a test's shape is an int, or one of these names, which may stay a symbol."""

SPECIALS = (np.nan, np.inf, -np.inf, -0.0)


def weights(*shape, seed=0, dtype=np.float32):
    """A constant of both signs with no element near 0."""
    generator = np.random.default_rng([seed, *shape])
    return ops.constant(
        generator.uniform(0.5, 1.5, shape) * generator.choice([-1, 1], shape), dtype
    )


def build(function, *shapes, dtype=np.float32, symbolic=True):
    """The graph of `function`, which takes one input per shape and returns one value or several."""
    named = {name: Symbol(name) for name in SIZES} if symbolic else SIZES
    with Builder() as builder:
        types = [TensorType(np.dtype(dtype), tuple(named.get(n, n) for n in s)) for s in shapes]
        results = function(*(builder.input(f"x{i}", type_) for i, type_ in enumerate(types)))
        for index, value in enumerate([results] if isinstance(results, Value) else results):
            builder.output(f"y{index}", value)
    return builder.graph


def op_names(graph):
    return [node.op.mnemonic for node in graph.body.walk()]


def sample_feeds(graph):
    """Ordinary inputs, then the same with one special value in one input, for each such choice."""
    generator = np.random.default_rng(1)
    plain = {}
    for name, value in graph.inputs.items():
        shape = [SIZES[size.name] if isinstance(size, Symbol) else size for size in value.shape]
        spread = 2 if kind(value.dtype) is Kind.FLOAT else 300
        drawn = np.asarray(generator.standard_normal(shape) * spread)
        plain[name] = (drawn if spread == 2 else drawn.astype(np.int64)).astype(value.dtype)
    yield plain
    for name, array in plain.items():
        for special in SPECIALS if array.size and kind(array.dtype) is Kind.FLOAT else ():
            spoiled = array.copy()
            spoiled.flat[generator.integers(array.size)] = special
            yield {**plain, name: spoiled}


def optimize_and_compare(graph, level=2, *, exact=False, disabled=()):
    """Optimise `graph`, insist that it computes what it did, and return the names of its ops."""
    cases = [(feeds, evaluate(graph, feeds)) for feeds in sample_feeds(graph)]
    types = [value.type for value in graph.body.results]
    optimize(graph, level, disabled=disabled)
    verify(graph)
    assert [value.type for value in graph.body.results] == types
    for feeds, expected in cases:
        for name, actual in evaluate(graph, feeds).items():
            _assert_same(actual, expected[name], exact)
    return op_names(graph)


def _assert_same(actual, expected, exact):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if kind(expected.dtype) is not Kind.FLOAT:
        np.testing.assert_array_equal(actual, expected)
        return
    tolerance = 0 if exact else {2: 4e-3, 4: 1e-5, 8: 1e-13}[expected.dtype.itemsize]
    actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)
    if exact:
        zeros = expected == 0
        np.testing.assert_array_equal(np.signbit(actual[zeros]), np.signbit(expected[zeros]))
