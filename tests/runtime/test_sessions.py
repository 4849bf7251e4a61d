"""Models that keep state between calls."""

import copy
import dataclasses
import pickle
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import ferrule
from ferrule import ops
from ferrule.ir import INT64, STRING, UNKNOWN, Signature, Slot, State, TensorType
from ferrule.runtime.model import program_of
from runtime import state_cases
from runtime.state_cases import (
    BATCH,
    CASES,
    LENGTH,
    PAST,
    TABLE,
    assert_all_close,
    by_hand,
    graph_of,
)


def counter(x_shape=(2,), h_shape=(2,)):
    return graph_of(lambda x, h: {"y": -(x + h), "hn": x + h}, x=x_shape, h=h_shape)


def ones(*shape):
    return np.ones(shape, np.float32)


@pytest.mark.parametrize("opt_level", [0, 2])
@pytest.mark.parametrize("name", CASES)
def test_steps_match_state_that_is_fed_by_hand(name, opt_level):
    state_cases.check_steps(name, opt_level=opt_level)


def test_a_step_that_fails_after_writing_changes_nothing():
    state_cases.check_a_failure_after_the_write()


def test_a_step_that_fails_after_appending_changes_nothing():
    def step(x, at, past):
        whole = ops.concat([past, x], 0)
        return {"y": ops.gather(whole, at), "whole": whole}

    graph = graph_of(step, x=(LENGTH,), at=TensorType(INT64, ()), past=(PAST,))
    session = ferrule.compile(graph, state={"past": "whole"}).session()
    assert session([1, 2], 1) == 2
    with pytest.raises(ferrule.InputError, match="index 50 is out of range"):
        session([7] * 30, 50)
    assert session([3], -1) == 3
    assert_array_equal(session.state["past"], [1, 2, 3])


@pytest.mark.parametrize(("name", "size"), [("cached_attention", PAST), ("table", TABLE[0])])
def test_large_state_is_never_copied(name, size):
    graph, pairs, *_ = CASES[name]()

    def copies(**options):
        segments = program_of(ferrule.compile(graph, **options)).segments
        results = [c.results[0] for s in segments for c in s.calls if c.site.label == "copy"]
        return sum(size in view.shape and 0 not in view.shape for view in results)

    assert copies(state=pairs) == 0 < copies()


def test_a_cache_in_16_bits():
    graph, pairs, shapes, series = state_cases.cached_attention("float16")
    session = ferrule.compile(graph, state=pairs).session()
    for feeds, (outputs, _) in zip(series, by_hand(graph, pairs, shapes, series), strict=True):
        assert_all_close(session.run(feeds), outputs, 2**-10)


def test_state_that_is_written_in_place_may_be_an_output_and_be_written_again():
    def step(row, at, table):
        written = ops.scatter_nd(table, ops.reshape(at, [-1, 1]), row)
        return {
            "y": ops.reduce("sum", ops.scatter_nd(written, ops.reshape(at - 1, [-1, 1]), row * 5)),
            "written": written,
        }

    graph = graph_of(step, row=(1, 512), at=TensorType(INT64, (1,)), table=(40, 512))
    session = ferrule.compile(graph, state={"table": "written"}, outputs=["y", "written"]).session()
    steps = [session(ones(1, 512), [at]) for at in (3, 9, 20, 30)]
    assert [y.item() / 512 for y, _ in steps] == [6, 7, 8, 9]
    assert [written.sum() / 512 for _, written in steps] == [1, 2, 3, 4]


def test_auto_pairs_the_usual_names_of_a_cache():
    graph, pairs, *_ = state_cases.cached_attention()
    model = ferrule.compile(graph, state="auto")
    assert [port.name for port in model.state] == list(pairs)
    assert [port.name for port in (*model.inputs, *model.outputs)] == ["x", "y"]
    assert ferrule.compile(counter(), state="auto").state == []


def test_a_model_with_state_is_called_through_a_session_and_any_other_may_be():
    model = ferrule.compile(counter(), state={"h": "hn"})
    for call in (lambda: model(ones(2)), lambda: model.run({"x": ones(2)})):
        with pytest.raises(ferrule.InputError, match=r"has state.*model\.session\(\)"):
            call()
    assert_array_equal(ferrule.compile(counter()).session()(ones(2), ones(2))[1], [2, 2])


@pytest.mark.parametrize(
    ("state", "message"),
    [
        ({"c": "hn"}, "`state` has 'c', but the model's inputs are 'x', 'h', 'n', 'wide'"),
        ({"h": "cn"}, "`state` has 'cn', but the model's outputs are 'hn'"),
        ({"n": "hn"}, r"state 'n' is int64\[2\], so it cannot take output 'hn', which is float32"),
        ({"wide": "hn"}, r"state 'wide' is float32\[3\], so it cannot take output 'hn'"),
        ("all", "`state` must be 'auto' or map inputs to outputs"),
        ([("h", "hn")], "`state` must be 'auto' or map inputs to outputs"),
    ],
)
def test_a_wrong_pair_is_named(state, message):
    graph = graph_of(
        lambda x, h, *_: {"hn": x + h}, x=(2,), h=(2,), n=TensorType(INT64, (2,)), wide=(3,)
    )
    with pytest.raises(ferrule.InputError, match=message):
        ferrule.compile(graph, state=state)


def test_a_next_value_of_the_wrong_size_fails_the_step():
    graph = graph_of(lambda x, h: {"y": h + 1, "hn": x * 2}, x=(LENGTH,), h=(2,))
    session = ferrule.compile(graph, state={"h": "hn"}).session()
    session(ones(2))
    with pytest.raises(ferrule.InputError, match=r"'h' needs the shape \(2\), but .* has \(3\)"):
        session(ones(3))
    assert_array_equal(session(ones(2)), [3, 3])


def test_a_batch_keeps_its_size_until_a_reset():
    session = ferrule.compile(counter((BATCH, 2), (BATCH, 2)), state={"h": "hn"}).session()
    session(ones(3, 2))
    with pytest.raises(ferrule.InputError, match="'h' set batch = 3"):
        session(ones(1, 2))
    session.reset()
    assert_array_equal(session(ones(1, 2)), [[-1, -1]])


@pytest.mark.parametrize("batch", [1, 3])
def test_an_unnamed_batch_is_found_from_the_first_call(batch):
    session = ferrule.compile(counter((UNKNOWN, 2), (UNKNOWN, 2)), state={"h": "hn"}).session()
    assert_array_equal(
        [session(ones(batch, 2)) for _ in range(2)], [-ones(batch, 2), -2 * ones(batch, 2)]
    )


@pytest.mark.parametrize("grows", [False, True])
def test_a_size_that_a_branch_hides_is_found_by_a_step(grows):
    def step(x, h):
        positive = ops.reduce("sum", x) > 0
        taken = (lambda: [ops.concat([h, x], 0)]) if grows else (lambda: [h + x])
        (hn,) = ops.if_else(positive, taken, lambda: [ops.concat([h, h, h], 0)])
        return {"y": hn + 0, "hn": hn}

    session = ferrule.compile(
        graph_of(step, x=(LENGTH,), h=(UNKNOWN,)), state={"h": "hn"}
    ).session()
    session(ones(2))
    assert_array_equal(session(ones(2)), [1] * 4 if grows else [2, 2])


def test_an_axis_that_a_branch_may_grow_starts_empty_even_if_the_first_step_leaves_it():
    def step(x, h):
        (hn,) = ops.if_else(ops.reduce("sum", x) > 0, lambda: [ops.concat([h, x], 0)], lambda: [h])
        return {"y": hn + 0, "hn": hn}

    graph = graph_of(step, x=(LENGTH,), h=(UNKNOWN,))
    session = ferrule.compile(graph, state={"h": "hn"}).session()
    assert [session(x).tolist() for x in ([-1, -1], [3], [-1], [4])] == [[], [3], [3], [3, 4]]


def test_a_guess_that_fails_is_named():
    def step(x, h):
        total = ops.reshape(ops.reduce("sum", x, [0]), [x.shape[1]])
        (hn,) = ops.if_else(ops.reduce("sum", x) > 0, lambda: [h + total], lambda: [h])
        return {"y": hn + 0, "hn": hn}

    graph = graph_of(step, x=(LENGTH, BATCH), h=(UNKNOWN,))
    with pytest.raises(ferrule.InputError, match=r"guessed to start with h\.0 = 5.*`shapes`"):
        ferrule.compile(graph, state={"h": "hn"}).session()(ones(5, 3))
    session = ferrule.compile(graph, state={"h": "hn"}, shapes={"h": ["batch"]}).session()
    assert_array_equal(session(ones(5, 3)), [5, 5, 5])


def summed(x):
    return ops.reshape(ops.reduce("sum", x, [0]), x.shape[1:])


@pytest.mark.parametrize("batch", [1, 3])
@pytest.mark.parametrize(
    "step",
    [
        lambda x, a, b: {"y": summed(x) + a, "an": b, "bn": summed(x)},
        lambda x, a, b: {"y": a + b, "an": a * b + summed(x), "bn": a + b + summed(x)},
        lambda x, a, b: {"y": a - b, "an": a + summed(x), "bn": b * 2 + a},
    ],
    ids=["delayed", "coupled", "derived"],
)
@pytest.mark.parametrize("lengths", [(5, 2, 1), (0, 2, 0)])
def test_an_unnamed_batch_is_not_taken_for_a_length_or_an_axis_that_grows(step, batch, lengths):
    graph = graph_of(step, x=(UNKNOWN, UNKNOWN, 2), a=(UNKNOWN, 2), b=(UNKNOWN, 2))
    pairs, series = {"a": "an", "b": "bn"}, [{"x": ones(n, batch, 2)} for n in lengths]
    session = ferrule.compile(graph, state=pairs).session()
    due = by_hand(graph, pairs, dict.fromkeys(pairs, (batch, 2)), series)
    for feeds, (outputs, _) in zip(series, due, strict=True):
        assert_all_close(session.run(feeds), outputs)


def test_axes_that_grow_from_each_other_start_empty():
    def step(x, a, b):
        return {"y": b * 1, "an": ops.concat([b, x], 0), "bn": ops.concat([a, -x], 0)}

    graph = graph_of(step, x=(UNKNOWN,), a=(UNKNOWN,), b=(UNKNOWN,))
    session = ferrule.compile(graph, state={"a": "an", "b": "bn"}).session()
    assert [session([n]).tolist() for n in (1, 2, 3)] == [[], [-1], [1, -2]]


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy])
def test_a_copy_of_a_session_is_a_fork(duplicate):
    graph = graph_of(
        lambda x, past: dict.fromkeys("ab", ops.concat([past, x], 0)), x=(1,), past=(PAST,)
    )
    session = ferrule.compile(graph, state={"past": "b"}).session()
    session([1])
    twin = duplicate(session)
    session([2]), twin([3])
    assert [one([4]).tolist() for one in (session, twin)] == [[1, 2, 4], [1, 3, 4]]
    with pytest.raises(ferrule.UnsupportedError, match="a session cannot be pickled"):
        pickle.dumps(session)


def test_many_threads_fork_one_session():
    graph, pairs, _, series = state_cases.table()
    session = ferrule.compile(graph, state=pairs).session()
    session.run(series[0])
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: session.fork().run(series[1]), range(300)))
    np.testing.assert_equal(results, [session.run(series[1])] * 300)


def test_state_leaves_the_signature():
    graph = graph_of(lambda x, h, c: {"y": x + h + c, "hn": x, "cn": h}, x=(1,), h=(1,), c=(1,))
    graph.signature = Signature(
        {"x": Slot("x"), "memory": (Slot("h"), Slot("c"))}, (Slot("y"), (Slot("hn"), Slot("cn")))
    )
    session = ferrule.compile(graph, state={"h": "hn", "c": "cn"}).session()
    assert [session(x=[n]).item() for n in (1, 10, 100, 1000)] == [1, 11, 111, 1110]


def test_strings_are_state_too():
    words = TensorType(STRING, (LENGTH,)), TensorType(STRING, (PAST,))
    graph = graph_of(
        lambda x, past: dict.fromkeys("ab", ops.concat([past, x], 0)), x=words[0], past=words[1]
    )
    session = ferrule.compile(graph, state={"past": "b"}).session()
    session(["é"])
    assert session(["b", ""]).tolist() == ["é", "b", ""]


def test_state_keeps_only_the_strings_that_it_holds():
    word = TensorType(STRING, (1,))
    graph = graph_of(lambda x, a, b: {"y": b, "an": x, "bn": a}, x=word, a=word, b=word)
    graph.state = [State("a", "an", np.array(["first"], STRING)), State("b", "bn")]
    session = ferrule.compile(graph).session()
    assert [session([x]).item() for x in "abcd"] == ["", "first", "a", "b"]
    assert {name: x.item() for name, x in session.fork().state.items()} == {"a": "d", "b": "c"}
    assert sorted(session._held[1].values()) == ["c", "d"]


def test_a_copy_of_state_that_is_written_in_place_stays_as_it_was():
    def step(row, at, table, copied):
        return {"y": ops.reduce("sum", copied), "next": table} | {
            "written": ops.scatter_nd(table, ops.reshape(at, [-1, 1]), row)
        }

    graph = graph_of(step, row=(1, 512), at=TensorType(INT64, (1,)), table=TABLE, copied=TABLE)
    session = ferrule.compile(graph, state={"table": "written", "copied": "next"}).session()
    assert [session(ones(1, 512), [at]).item() / 512 for at in range(5)] == [0, 0, 1, 2, 3]


def test_the_first_value_is_saved_and_pickled(tmp_path):
    graph = counter()
    graph.state = [State("h", "hn", np.float32([5, 7]))]
    model = ferrule.compile(graph)
    model.session()(ones(2))
    model.save(path := tmp_path / "m.ferrule")
    for same in (
        model,
        ferrule.load(path),
        ferrule.compile(path, outputs=["y"]),
        pickle.loads(pickle.dumps(model)),
    ):
        session = same.session()
        assert_array_equal([session(ones(2)) for _ in range(2)], [[-6, -8], [-7, -9]])
    graph.state = [dataclasses.replace(graph.state[0], first=np.float32([5]))]
    with pytest.raises(
        ferrule.InputError, match=r"cannot take its first value, which is float32\[1\]"
    ):
        ferrule.compile(graph)


def test_a_file_without_state_can_be_given_some(tmp_path):
    ferrule.compile(counter()).save(path := tmp_path / "m.ferrule")
    session = ferrule.compile(path, state={"h": "hn"}).session()
    assert_array_equal([session(ones(2)) for _ in range(2)], [[-1, -1], [-2, -2]])


def test_results_and_inputs_are_not_the_sessions_memory():
    session = ferrule.compile(
        graph_of(lambda x, h: {"y": h, "hn": x}, x=(2,), h=(2,)), state={"h": "hn"}
    ).session()
    session(x := ones(2))[:] = 9
    x[:] = 8
    session.state["h"][:] = 7
    twin = session.fork()
    session(x)[:] = 6
    assert_array_equal(twin(x), [1, 1])


def test_sessions_run_at_once():
    graph, pairs, _, series = state_cases.cached_attention()
    model = ferrule.compile(graph, state=pairs)

    def whole(start):
        session = model.session()
        return [session.run(feeds) for feeds in series[start:] * 3]

    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_equal(list(pool.map(whole, range(6))), list(map(whole, range(6))))


def test_a_second_caller_is_refused():
    session = ferrule.compile(counter(), state={"h": "hn"}).session()
    inside, refused = threading.Event(), threading.Event()

    class Slow:
        def __array__(self, dtype=None, copy=None):
            inside.set()
            refused.wait()
            return ones(2)

    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(session, Slow())
        inside.wait()
        with pytest.raises(ferrule.InputError, match="one call at a time"):
            session(ones(2))
        refused.set()
    assert_array_equal(first.result(), [-1, -1])


@pytest.mark.unsanitized
def test_a_session_holds_little_beside_its_state():
    graph, pairs, _, series = state_cases.recurrent()
    model = ferrule.compile(graph, state=pairs)
    model.session().run(series[0])
    tracemalloc.start()
    sessions = [model.session() for _ in range(1000)]
    for session in sessions:
        session.run(series[0])
    used, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert used < 1000 * len(sessions)
