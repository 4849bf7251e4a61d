"""Models with state, each with a series of inputs, for every target."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import ferrule
from ferrule import ops
from ferrule.ir import FLOAT32, INT64, UNKNOWN, Builder, Symbol, TensorType, evaluate
from samples.sample import noise, weights

BATCH, LENGTH, PAST = Symbol("batch"), Symbol("length"), Symbol("past")
TABLE = (40, 512)  # large enough to be written in place


def graph_of(function, **types):
    """`function` gives the outputs by name. A type may be only a shape, of float32."""
    with Builder() as builder:
        typed = {
            k: t if isinstance(t, TensorType) else TensorType(FLOAT32, t) for k, t in types.items()
        }
        builder.outputs(function(*builder.inputs(typed)))
    return builder.graph


def recurrent():
    def step(x, h):
        hn = ops.tanh(ops.matmul(h, weights(4, 4)) + x)
        return {"y": -hn, "hn": hn}

    graph = graph_of(step, x=(BATCH, 4), h=(BATCH, 4))
    return graph, {"h": "hn"}, {"h": (3, 4)}, [{"x": noise(3, 4, seed=n)} for n in range(4)]


def cached_attention(dtype=FLOAT32):
    def step(x, keys, values):
        keys, values = ops.concat([keys, x], 2), ops.concat([values, x * 2], 2)
        return {
            "y": ops.attention(x, keys, values, scale=0.3),
            "present.key": keys,
            "present.value": values,
        }

    new, past = (TensorType(np.dtype(dtype), (BATCH, 2, size, 8)) for size in (LENGTH, PAST))
    graph = graph_of(step, x=new, **{"past_key_values.key": past, "past_key_values.value": past})
    pairs = {f"past_key_values.{part}": f"present.{part}" for part in ("key", "value")}
    feeds = [{"x": noise(2, 2, n, 8, dtype=dtype)} for n in (5, 1, 0, 30, 1, 40, 2)]
    return graph, pairs, dict.fromkeys(pairs, (2, 2, 0, 8)), feeds


def sliding_window():
    def step(x, past):
        whole = ops.concat([past, x], 0)
        size = ferrule.ir.dims.minimum(whole.shape[0], 6)
        return {
            "y": ops.reduce("sum", whole, [0]),
            "kept": ops.narrow(whole, 0, whole.shape[0] - size, size),
        }

    graph = graph_of(step, x=(LENGTH, 2), past=(PAST, 2))
    return graph, {"past": "kept"}, {"past": (0, 2)}, [{"x": noise(n, 2)} for n in (1, 3, 4, 9, 1)]


def filtered_log():
    """Data decides how much is appended."""

    def step(x, log):
        longer = ops.concat([log, ops.gather(x, ops.reshape(ops.nonzero(x > 0), [-1]))], 0)
        return {"y": ops.cumulative("sum", longer, 0), "longer": longer}

    graph = graph_of(step, x=(LENGTH,), log=(UNKNOWN,))
    return graph, {"log": "longer"}, {"log": (0,)}, [{"x": noise(n)} for n in (7, 50, 3, 90)]


def table():
    """Rows are written, and read both before and after that."""

    def step(rows, at, read, table):
        written = ops.scatter_nd(table, ops.reshape(at, [-1, 1]), rows)
        return {"y": ops.gather(written, read) - ops.gather(table, read) / 2, "written": written}

    indices = TensorType(INT64, (LENGTH,))
    graph = graph_of(
        step, rows=(LENGTH, TABLE[1]), at=indices, read=TensorType(INT64, (5,)), table=TABLE
    )
    feeds = [
        {"rows": noise(len(at), TABLE[1], seed=n), "at": np.array(at, INT64), "read": np.arange(5)}
        for n, at in enumerate([[0], [1, 0], [], [2, 2, -37], [4], [1]])
    ]
    return graph, {"table": "written"}, {"table": TABLE}, feeds


CASES = {
    case.__name__: case
    for case in (recurrent, cached_attention, sliding_window, filtered_log, table)
}


def by_hand(graph, pairs, shapes, series):
    """The reference's outputs and next state at each step."""
    state = {name: np.zeros(shape, graph.inputs[name].dtype) for name, shape in shapes.items()}
    for feeds in series:
        results = evaluate(graph, feeds | state)
        state = {name: results.pop(output) for name, output in pairs.items()}
        yield results, state


def assert_all_close(actual, expected, tolerance=1e-5):
    assert actual.keys() == expected.keys()
    for name, value in expected.items():
        assert_allclose(actual[name], value, tolerance, tolerance, strict=True)


def check_steps(name, **options):
    """A session, a fork of it before each step, and the session again after a reset."""
    graph, pairs, shapes, series = CASES[name]()
    session = ferrule.compile(graph, state=pairs, **options).session()
    for _ in range(2):
        for feeds, (outputs, state) in zip(
            series, by_hand(graph, pairs, shapes, series), strict=True
        ):
            twin = session.fork()
            assert_all_close(session.run(feeds), outputs)
            assert_all_close(twin.run(feeds), outputs)
            twin.run(series[0])
            assert_all_close(session.state, state)
        session.reset()


def check_a_failure_after_the_write(**options):
    """The bad index is met only once the state has been written to."""
    graph, pairs, shapes, series = table()
    session = ferrule.compile(graph, state=pairs, **options).session()
    for feeds, (outputs, state) in zip(series, by_hand(graph, pairs, shapes, series), strict=True):
        spoilt = {"rows": noise(2, TABLE[1]), "at": np.array([3, 0]), "read": np.full(5, 99)}
        with pytest.raises(ferrule.InputError, match="index 99 is out of range"):
            session.run(spoilt)
        assert_all_close(session.run(feeds), outputs)
        assert_all_close(session.state, state)
