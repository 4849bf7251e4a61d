"""The first seeds of the graph fuzzer, and proof that it sees faults."""

import os
import signal
from collections import Counter

import numpy as np
import pytest

from ferrule import ops
from ferrule.ir import FLOAT32
from ferrule.passes.rewrites import activations, arithmetic, attention, normalization, weights
from ferrule.targets.rules.elementwise import Epilogue
from fuzz import campaign
from fuzz.__main__ import FUZZER
from fuzz.graphs import check_case, draw_case
from fuzz.steps import layers, single, spellings

# Python warns of a fork beside other threads, which here are only the runtime's own.
pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


def test_random_graphs_match_their_references():
    failures = []
    tally = campaign.run(FUZZER, range(150), shrink=False, report=failures.append)
    assert not failures, "\n".join(failures)
    # A bound that held nothing would pass too.
    outputs = sum(count for name, count in tally.items() if name.startswith("outputs"))
    assert tally["outputs exact"] + tally["outputs close"] > 0.85 * outputs
    assert tally["feeds refused"] + tally["feeds undecided"] < 0.05 * tally["feeds"]


def test_the_ops_and_rewrites_of_a_case_are_counted():
    tally = check_case(draw_case(0, {_squared: 1}))
    assert tally.keys() & FUZZER.goals >= {"power", "square"}
    assert "recover_attention" in FUZZER.goals - tally.keys()


def _squared(draw):
    return draw.floats() ** 2


def test_a_seed_gives_the_same_case():
    assert all(str(draw_case(seed)) == str(draw_case(seed)) for seed in range(20))


def _coarse(function, a, b, combine=weights.combine):
    """With 14 of float32's 24 bits."""
    exact = np.array(combine(function, a, b))
    return (exact.view(np.int32) >> 10 << 10).view(FLOAT32) if exact.dtype == FLOAT32 else exact


def _unguarded(*_):
    pass


def _any_softmax(condition, reason, guard=attention.guard):
    guard(condition or reason == "it is no softmax over the keys", reason)


def _lost_upper_bound(self, function, default, take=Epilogue.take_bound):
    bound = take(self, function, default)
    return default if function == "minimum" else bound


def _clamped(draw):
    return ops.clip(layers.convolved(draw, layers.image(draw, FLOAT32)), -0.5, 0.5)


def _zero_added(draw):
    return draw.floats() + 0.0


_ERF = activations._SPELLINGS["erf"]

FAULTS = {
    "folded weights lose bits": (layers.dense, weights, "combine", _coarse),
    "a clamp is dropped": (_clamped, Epilogue, "take_bound", _lost_upper_bound),
    "one GELU is taken for the other": (
        spellings.gelu,
        activations,
        "_SPELLINGS",
        {"erf": _ERF._replace(function=ops.gelu_tanh)},
    ),
    "epsilon is off by a hundredth": (
        spellings.layer_norm,
        normalization,
        "number_of",
        lambda value: 1.01 * float(value.constant.flat[0]),
    ),
    "a near miss counts as attention": (spellings.attention, attention, "guard", _any_softmax),
    "a lossy cast is skipped": (single.cast, arithmetic, "guard", _unguarded),
    "the sign of zero is lost": (_zero_added, arithmetic, "guard", _unguarded),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_is_caught_and_shrunk(fault, monkeypatch):
    step, *patch = FAULTS[fault]
    monkeypatch.setattr(*patch)
    cases = (draw_case(seed, {step: 1}) for seed in range(100))
    case, failure = next(filter(None, map(_wrong_number, cases)))
    if fault == "a clamp is dropped":
        case, _ = campaign.shrunk(FUZZER, case, failure)
        assert Counter(node.op.mnemonic for node in case.graph.body)["minimum"] == 1
        assert len(list(case.graph.body)) <= 4
    monkeypatch.undo()
    check_case(case)


def _wrong_number(case):
    try:
        check_case(case)
    except campaign.MismatchError as error:
        return (case, str(error)) if "are wrong" in str(error) else None
    return None


def test_a_crash_and_a_hang_are_laid_at_their_seeds():
    def check(seed):
        if seed == 2:
            os.kill(os.getpid(), signal.SIGKILL)
        return signal.pause() if seed == 4 else {}

    outcomes = dict(campaign.outcomes(check, range(6), patience=1))
    assert outcomes == dict.fromkeys(range(6), {}) | {2: "it crashes with status -9", 4: "it hangs"}  # noqa: RUF024
