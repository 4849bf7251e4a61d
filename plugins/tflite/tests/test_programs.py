"""Control flow, and what a file keeps between calls."""

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter

import ferrule
import programs
from building import File, agrees, one_op, options, result
from ferrule.testing import assert_close


def in_litert(file, series):
    """The outputs of each step, from one interpreter that the plugin has no part in."""
    interpreter = Interpreter(model_content=bytes(file))
    interpreter.allocate_tensors()
    for feeds in series:
        for index, array in zip(file.main.table.inputs, feeds.values(), strict=True):
            interpreter.set_tensor(index, array)
        interpreter.invoke()
        yield list(map(interpreter.get_tensor, file.main.table.outputs))


def series_for(file):
    def varied(x, step):
        return x ^ (step == 1) if x.dtype == bool else np.asarray(x * (1 - step * 0.4), x.dtype)

    return [{name: varied(x, step) for name, x in file.main.feeds.items()} for step in range(3)]


@pytest.mark.parametrize("name", programs.STATEFUL)
def test_a_session_follows_litert(name):
    file = programs.STATEFUL[name]()
    session, series = ferrule.compile(bytes(file), state="auto").session(), series_for(file)
    steps = list(in_litert(file, series))
    for feeds, expected in zip(series, steps, strict=True):
        assert_close(list(session.run(feeds).values()), expected, 1e-4, 1e-4)
    session.reset()
    assert_close(list(session.run(series[0]).values()), steps[0], 1e-4, 1e-4)


def test_an_lstm_with_byte_weights_is_within_the_rounding_of_litert():
    file = programs.lstm(in_bytes=True)
    session, feeds = ferrule.compile(bytes(file), state="auto").session(), file.main.feeds
    assert_close(list(session.run(feeds).values()), next(in_litert(file, [feeds])), atol=0.01)


def test_an_lstm_in_integers_is_within_a_code_of_litert():
    file = programs.integer_lstm()
    session, series = ferrule.compile(bytes(file), state="auto").session(), series_for(file)
    for feeds, expected in zip(series, in_litert(file, series), strict=True):
        assert_close(list(session.run(feeds).values()), expected, atol=1)


def test_a_plain_lstm_is_one_op_at_any_length():
    graph = ferrule.import_model(bytes(programs.lstm()), state="auto", shapes={"t0": (2, "n", 3)})
    assert "recurrent" in str(graph)


@pytest.mark.parametrize(
    ("build", "name"), [(programs.lstm, "t13"), (programs.running_total, "total")]
)
def test_state_is_refused_unless_it_is_asked_for(build, name):
    with pytest.raises(ferrule.UnsupportedError, match=f"keeps state in '{name}'.*state=\"auto\""):
        ferrule.compile(bytes(build()))


def test_a_variable_that_never_changes_is_no_state():
    model = ferrule.compile(bytes(programs.running_total()), state="auto")
    assert [port.name for port in model.state] == ["total"]


def test_a_variable_that_each_call_first_writes_is_no_state():
    file = File()
    main, scratch = file.main, programs.handle(file.main, "scratch")
    main.op("ASSIGN_VARIABLE", [scratch, programs.VECTOR], None, [])
    main.returning(main.op("READ_VARIABLE", [scratch], None, [programs.like(programs.VECTOR)]))
    agrees(file)


def test_a_variable_without_a_first_value_is_an_error():
    file = programs.running_total()
    del file.main.table.operators[0]
    with pytest.raises(ferrule.ModelError, match="'total' is read before it has a value"):
        ferrule.compile(bytes(file), state="auto")


@pytest.mark.parametrize("name", programs.STATELESS)
def test_a_program_without_state(name):
    file = programs.STATELESS[name]()
    others = series_for(file) if name != "vocabulary" else []
    agrees(file, others=others, free={}, opt_levels=[0, 2])


def test_a_subgraph_that_calls_itself_is_refused():
    file = one_op("IF", [np.array(True)], options("If"), [result("bool")])
    with pytest.raises(ferrule.UnsupportedError, match="subgraph 0 calls itself"):
        ferrule.compile(bytes(file))


@pytest.mark.parametrize("name", ["lstm", "a write in a loop"])
def test_verify_steps_litert_beside_a_session(name):
    file = programs.STATEFUL[name]()
    report = ferrule.verify(bytes(file), series_for(file), state="auto")
    assert (report.ok, report.steps) == (True, 3)
