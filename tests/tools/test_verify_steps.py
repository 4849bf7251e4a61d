"""`verify` on sources with effects, and on models whose steps magnify rounding."""

import numpy as np
import pytest

import ferrule
from ferrule import ops, rewriting, testing
from frontend.toy import model, node, offering, plugin
from tools import net
from tools.net import Net, noise, perceptron, rows
from tools.test_verify import converting, located, tamper

X = {"x": noise(4, 5, seed=3)}


class Effectful(Net):
    """Its framework passes the input through `effect` first, which the graph knows nothing of."""

    def __init__(self, effect):
        super().__init__()
        self.effect, self.state = effect, {}

    def run(self, source, model, inputs, options):
        return super().run(source, model, {"x": self.effect(inputs["x"], self.state)}, options)


def write_afterwards(x, _):
    original = x.copy()
    x[0, 0] = 0
    return original


def count(x, state):
    state["calls"] = state.get("calls", -1) + 1
    return x + state["calls"] % 2


def scale_by_the_peak(x, state):
    state["peak"] = max(state.get("peak", 0), x.max())
    return x * (x.max() / state["peak"])


@pytest.mark.parametrize(
    ("effect", "cause"),
    [(write_afterwards, "write"), (count, "state"), (scale_by_the_peak, "state")],
)
def test_an_effect_that_the_frontend_dropped_is_a_mismatch(install, effect, cause):
    install(net=offering(Effectful(effect)))
    x = X["x"].copy()
    report = ferrule.verify(perceptron(), {"x": x})
    assert (report.ok, report.finding.cause, report.outputs["y"].ok) == (False, cause, True)
    np.testing.assert_array_equal(x, X["x"])


def test_state_is_seen_through_a_result_whose_memory_is_used_again(install):
    class Summing(Net):
        total = np.zeros((4, 3), np.float32)

        def run(self, *arguments):
            self.total += super().run(*arguments)["y"]
            return {"y": self.total}

    install(net=offering(Summing()))
    assert ferrule.verify(perceptron(), X).finding.cause == "state"


def test_check_notices_a_write(install):
    install(net=offering(Effectful(write_afterwards)))
    with pytest.raises(AssertionError, match="writes to its input 'x'"):
        testing.check(perceptron(), X)


STEP = np.float32(0.05)
WIDE = {"x": noise(2048, 64, seed=4)}


def snap(x):
    return ops.round_even(x / STEP) * STEP


@pytest.fixture
def stepped(install, monkeypatch):
    """Three layers on a grid. The framework's sums round otherwise, so some codes differ."""
    framework = {
        "MatMul": lambda a, b: (a @ b) * np.float32(1 + 2**-17),
        "Snap": lambda x: np.rint(x / STEP) * STEP,
    }
    for name, function in framework.items():
        monkeypatch.setitem(net.FRAMEWORK, name, function)

    def make(*, snapping=snap, **plugins):
        install(net=offering(Net()), snap=converting("Snap", snapping), **plugins)
        layers = [
            item
            for i, x in enumerate(["x", "t0", "t1"])
            for item in (
                node("Snap", x, f"s{i}"),
                node("MatMul", f"s{i} w{i}", f"p{i}"),
                node("Relu", f"p{i}", f"r{i}"),
                node("Tanh", f"r{i}", f"t{i}"),
            )
        ]
        weights = {f"w{i}": noise(64, 64, seed=i) / 6 for i in range(3)}
        return model(*layers, inputs={"x": rows(64)}, outputs=["t2"], constants=weights)

    return make


def test_rounding_at_a_boundary_is_no_fault(stepped):
    report = ferrule.verify(stepped(), WIDE)
    assert (report.ok, report.by_stretches, report.finding) == (True, True, None)
    assert report.outputs["t2"].wrong > 0
    assert "each stretch" in str(report)
    assert not ferrule.verify(stepped(), WIDE, rtol=0, atol=0)


@pytest.mark.parametrize(
    "wrong",
    [
        lambda x: ops.floor(x / STEP + 0.5) * STEP,
        lambda x: ops.round_even(x / STEP + 0.001) * STEP,
        lambda x: ops.clip(snap(x), -3, 3),
    ],
    ids=["ties up", "offset", "range"],
)
def test_a_slightly_wrong_step_is_named(stepped, wrong):
    x = WIDE["x"].copy()
    x[0, 0] = STEP / 2
    assert located(ferrule.verify(stepped(snapping=wrong), {"x": x})) == ("converter", "/s0")


def test_a_fault_within_the_tolerance_is_named_if_a_step_magnifies_it(stepped):
    source = stepped(wrong=converting("Relu", lambda x: ops.relu(x) * 1.0003))
    assert located(ferrule.verify(source, WIDE)) == ("converter", "/r0")


def test_a_wrong_rewrite_is_not_taken_for_rounding(stepped):
    rewrites = rewriting.Rewrites()

    @rewrites.add(rewriting.node("tanh", rewriting.capture("x")))
    def loose_tanh(x):
        return 2 * ops.sigmoid(2.001 * x) - 1

    report = ferrule.verify(stepped(fast=plugin(ferrule_rewrites=lambda: rewrites)), WIDE)
    assert (report.finding.cause, report.finding.rewrites) == ("rewrite", ("fast.loose_tanh",))


def test_a_wrong_epilogue_is_not_taken_for_rounding(stepped, monkeypatch):
    tamper(monkeypatch, "matmul", low=0.001)
    assert ferrule.verify(stepped(), WIDE).finding.cause == "fusion"


@pytest.mark.parametrize(("gap", "ok"), [(2**-22, True), (2**-12, False)])
def test_a_choice_may_differ_only_between_near_equals(install, monkeypatch, gap, ok):
    monkeypatch.setitem(net.FRAMEWORK, "Neg", lambda x: -x * np.float32([1, 1 + gap]))
    monkeypatch.setitem(net.FRAMEWORK, "ArgMax", lambda x: x.argmax(1))
    choosing = converting("ArgMax", lambda x: ops.reshape(ops.arg_reduce("max", x, 1), [-1]))
    install(net=offering(Net()), choosing=choosing)
    source = model(node("Neg", "x", "a"), node("ArgMax", "a", "y"), inputs={"x": rows(2)})
    report = ferrule.verify(source, {"x": [[-1, -1]]})
    assert (report.ok, report.outputs["y"].wrong) == (ok, 1)
