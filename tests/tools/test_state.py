"""The tools, on models with state."""

import json
import re

import numpy as np
import pytest

import ferrule
from ferrule import ops, rewriting, testing
from ferrule.frontend import ConverterMap
from ferrule.ir import INT64, State, Symbol, TensorType, dims, require
from ferrule.runtime.options import Options
from ferrule.runtime.runner import Runner
from ferrule.tools.inspection import Inspection
from ferrule.tools.profiling import profile
from ferrule.tools.subject import Source, Subject
from frontend.toy import model, node, offering, plugin
from runtime import state_cases
from runtime.state_cases import BATCH, CASES, LENGTH, PAST, graph_of
from tools.net import HOSTILE, Keeper, Net, drawn, noise, recurrent, rows

PAIR = {"h": "hn"}
SERIES = [{"x": noise(2, 5, seed=step)} for step in range(6)]


def converting(op_type, function):
    converters = ConverterMap()
    converters.add(op_type)(function)
    return plugin(ferrule_converters=lambda frontend: converters)


def located(report):
    assert not report
    return report.finding.cause, report.finding.node.name, report.finding.step


@pytest.mark.parametrize(
    ("inputs", "steps"),
    [(None, 4), (SERIES[0], 4), ((noise(3, 5),), 4), (SERIES, 6), ([noise(1, 5)] * 2, 2)],
)
def test_steps_are_compared_with_a_source_that_is_fed_by_hand(inputs, steps):
    report = ferrule.verify(recurrent(), inputs, state=PAIR)
    assert (report.ok, report.steps, report.step) == (True, steps, None)
    assert (list(report.outputs), list(report.state)) == (["y"], ["h"])
    assert f"matches the net source in {steps} steps" in str(report)


@pytest.mark.parametrize("outputs", [["mixed"], ["hn"], ["y", "hn"]])
@pytest.mark.parametrize("keeps", [False, True])
def test_other_tensors_can_be_compared(install, outputs, keeps):
    install(net=offering(Keeper()))
    state = "auto" if keeps else PAIR
    report = ferrule.verify(recurrent(keeps=keeps), SERIES, state=state, outputs=outputs)
    assert (report.ok, list(report.outputs)) == (True, outputs)


def test_state_may_be_fed_by_a_tensor_that_is_no_output():
    assert ferrule.verify(recurrent(), SERIES, state={"h": "mixed"}).state["h"].size == 6 * 14


def test_the_example_has_the_state_that_the_source_takes():
    report = ferrule.verify(recurrent(), example=(noise(3, 5), noise(3, 7)), state=PAIR)
    assert (report.ok, report.outputs["y"].size) == (True, 4 * 21)


def test_the_step_at_which_results_part_is_named_with_its_node(install):
    install(net=offering(Net()), wrong=converting("Tanh", lambda x: ops.tanh(ops.clip(x, -1, 1))))
    series = [{"x": feeds["x"] * (1 if n == 3 else 0.01)} for n, feeds in enumerate(SERIES, 1)]
    report = ferrule.verify(recurrent(), series, state=PAIR)
    assert (located(report), report.step) == (("converter", "/hn", 3), 3)
    assert report.state["h"].problem.startswith("in step 3, ")
    assert report.outputs["y"].problem.startswith("in step 4, ")
    assert "does not match the net source in step 3 of 6" in str(report)
    assert "Tanh node '/hn', in step 3" in str(report)


@pytest.mark.parametrize("shows_state", [False, True])
def test_a_source_that_keeps_its_own_state(install, shows_state):
    keeper, source = Keeper(shows_state=shows_state), recurrent(keeps=True)
    install(net=offering(keeper))
    for inputs in (SERIES, None):
        report = ferrule.verify(source, inputs, state="auto")
        assert (report.ok, bool(report.state), keeper.kept) == (True, shows_state, None)
    install(net=offering(keeper), wrong=converting("Tanh", lambda x: ops.tanh(x) * 1.02))
    report = ferrule.verify(source, SERIES, state="auto")
    assert (located(report), report.step) == (("converter", "/hn", 1), 1 if shows_state else 2)


def test_state_that_is_never_shown_leaves_a_doubt(install):
    install(net=offering(Keeper(["hn"])), wrong=converting("Tanh", lambda x: ops.tanh(x) * 1.02))
    report = ferrule.verify(recurrent(keeps=True), SERIES, state="auto")
    assert located(report) == ("converter", "/remembered", 2)
    assert "may have built up earlier" in report.finding.explanation


@pytest.mark.parametrize("keeps", [False, True])
def test_a_wrong_rewrite_that_only_the_state_shows_is_found(install, keeps):
    rewrites = rewriting.Rewrites()

    @rewrites.add(rewriting.node("tanh", rewriting.capture("x")))
    def hard_tanh(x):
        return ops.clip(x, -1, 1)

    install(net=offering(Keeper()), fast=plugin(ferrule_rewrites=lambda: rewrites))
    report = ferrule.verify(recurrent(keeps=keeps), SERIES, state="auto" if keeps else PAIR)
    assert located(report) == ("rewrite", "/hn", 1)


def test_errors_that_add_up_are_a_mismatch(install):
    install(net=offering(Net()), wrong=converting("Add", lambda a, b: (a + b) * 1.0005))
    source = model(
        node("Add", "x h", "hn"),
        node("Neg", "hn", "y"),
        inputs={"x": rows(1), "h": rows(1)},
        outputs=["y", "hn"],
    )
    report = ferrule.verify(source, [np.ones((1, 1), np.float32)] * 20, state=PAIR)
    assert (report.ok, report.finding.cause, report.step) == (False, "drift", 7)


def test_a_session_that_loses_its_state_is_at_fault(monkeypatch):
    def forgetful(*arguments, run=Runner.run):
        outputs, before, _ = run(*arguments)
        return outputs, before, before

    monkeypatch.setattr(Runner, "run", forgetful)
    report = ferrule.verify(recurrent(), SERIES, state=PAIR)
    assert (report.ok, report.finding.cause, report.step) == (False, "session", 1)


@pytest.mark.parametrize("name", CASES)
def test_a_file_with_state_is_compared_with_the_references(name, tmp_path):
    graph, pairs, _, series = CASES[name]()
    ferrule.compile(graph, state=pairs).save(path := tmp_path / "m.ferrule")
    for inputs in (series, None):
        report = ferrule.verify(path, inputs)
        assert (report.ok, list(report.state)) == (True, list(pairs)), report


def masked_decoder():
    def step(x, mask, past):
        whole = ops.concat([past, x], 1)
        require(dims.equal(mask.shape[1], whole.shape[1]), "the mask must cover the past")
        return {"y": ops.reduce("sum", whole * ops.cast(mask, "float32"), [1]), "present": whole}

    mask = TensorType(INT64, (BATCH, Symbol("total")))
    return graph_of(step, x=(BATCH, LENGTH), mask=mask, past=(BATCH, PAST))


def test_a_made_up_mask_grows_with_the_cache_and_a_given_one_serves_once():
    report = ferrule.verify(masked_decoder(), state="auto")
    assert (report.ok, report.steps, report.state["past"].size) == (True, 4, 2 * 32 * 10)
    feeds = {"x": noise(1, 3), "mask": np.ones((1, 3), np.int64)}
    assert ferrule.verify(masked_decoder(), feeds, state="auto").steps == 1
    with pytest.raises(ferrule.InputError, match=r"with inputs 2 of 2: .*must cover the past"):
        ferrule.verify(masked_decoder(), [feeds] * 2, state="auto")


def test_check_says_what_to_use():
    with pytest.raises(ferrule.InputError, match=r"`ferrule\.verify` compares steps"):
        testing.check(recurrent(), SERIES[0], state=PAIR)


def accumulator():
    """Its second layer sees 40 times the first step's range in the end."""

    def step(x, h):
        hn = h + ops.matmul(x, ops.constant(noise(16, 16)))
        return {"y": ops.matmul(h, ops.constant(noise(16, 8, seed=1))), "hn": hn}

    series = [{"x": noise(1, 16) + noise(1, 16, seed=n) / 9} for n in range(40)]
    return graph_of(step, x=(BATCH, 16), h=(BATCH, 16)), series


@pytest.mark.parametrize("mode", ["static", "dynamic"])
def test_quantising_follows_the_state_through_its_samples(mode, tmp_path):
    graph, series = accumulator()
    small = ferrule.quantize(graph, series, mode=mode, state=PAIR)
    small.save(path := tmp_path / "m.ferrule")
    sessions = ferrule.load(path).session(), ferrule.compile(graph, state=PAIR).session()
    actual, expected = (np.array([one(**feeds) for feeds in series]) for one in sessions)
    error = np.linalg.norm(actual - expected) / np.linalg.norm(expected)
    assert small.accuracy.outputs == {"y": pytest.approx(error, 1e-3)}
    assert 0 < error < 0.02
    assert [0 < cost < 0.2 for cost in small.accuracy.layers.values()] == [True, True]
    assert ferrule.verify(path, series).ok


def test_static_ranges_are_those_that_the_samples_steps_reach():
    graph, series = accumulator()
    session = ferrule.quantize(graph, series[:3], mode="static", state=PAIR).session()
    results = [np.linalg.norm(session(**feeds)) for feeds in series]
    assert results[2] > 1.8 * results[1]
    assert results[-1] < 10 * results[1]


def test_a_file_with_state_is_quantised_without_samples(tmp_path):
    graph, _ = accumulator()
    graph.state = [State("h", "hn", noise(3, 16))]
    ferrule.compile(graph).save(path := tmp_path / "m.ferrule")
    small = ferrule.quantize(path)
    assert [port.name for port in small.state] == ["h"]
    assert 0 < small.accuracy.outputs["y"] < 0.02


@pytest.mark.parametrize(
    ("name", "update"),
    [
        ("recurrent", "replaced"),
        ("cached_attention", "appended to in place"),
        ("table", "scattered into in place"),
    ],
)
def test_inspection_says_how_state_changes(name, update):
    graph, pairs, _, series = CASES[name]()
    inspection = Inspection(Subject(Source(graph, state=pairs)), Options())
    summary = inspection.summary(inspection.sizes({}))
    assert (list(summary.inputs), list(summary.outputs)) == (list(series[0]), ["y"])
    assert {key: (x.type, x.output, x.update) for key, x in summary.state.items()} == {
        key: (str(graph.inputs[key].type), output, update) for key, output in pairs.items()
    }
    assert update in drawn(graph, state=pairs)


def test_names_of_state_stay_text():
    a, b, *_ = HOSTILE
    name, output = a + HOSTILE[3], b + HOSTILE[3]
    graph = graph_of(lambda x, h: {"y": -h, output: x}, x=(2,), **{name: (2,)})
    html = drawn(graph, state={name: output})
    assert a not in html
    assert b not in html
    ((shown, *_),) = json.loads(re.search('id="model">(.*?)</script>', html)[1])["state"]
    assert shown.startswith(a)
    listing = str(ferrule.import_model(graph, state={name: output}))
    assert (shown + listing.replace("\n", "")).isprintable()


def test_a_listing_shows_the_state():
    graph = graph_of(lambda a, b: {"an": b, "bn": a}, a=(2,), b=(2,))
    graph.state = [State("a", "an", np.float32([5, 7])), State("b", "bn")]
    assert str(graph).splitlines()[1:3] == [
        "  state %a: float32[2] = [5.0, 7.0], then an",
        "  state %b: float32[2] = zeros, then bn",
    ]


def test_each_profiled_run_is_the_same_step():
    graph, pairs, _, series = state_cases.cached_attention()
    graph = ferrule.import_model(graph, state=pairs)

    def flops(steps):
        timings = profile(graph, Options(), series[1], earlier=series[:steps], runs=3)
        return sum(work.flops for work in timings.kernels)

    assert flops(4) == 37 * flops(0)
