"""The first seeds of the fuzzer of ONNX models, and proof that it sees faults."""

import pytest

from ferrule import ops
from fuzz import campaign
from fuzz_onnx.__main__ import FUZZER
from fuzz_onnx.models import check_case, draw_case
from fuzz_onnx.steps import movement, single

# Python warns of a fork beside other threads, which here are only the runtimes' own.
pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


def test_random_models_match_onnx_runtime():
    failures = []
    tally = campaign.run(FUZZER, range(100), shrink=False, report=failures.append)
    assert not failures, "\n".join(failures)
    # A bound that held nothing would pass too.
    outputs = sum(count for name, count in tally.items() if name.startswith("outputs"))
    assert tally["outputs exact"] + tally["outputs close"] > 0.75 * outputs
    assert tally["feeds refused"] < 0.15 * tally["feeds"]


def test_a_seed_gives_the_same_case():
    assert all(str(draw_case(seed)) == str(draw_case(seed)) for seed in range(5))


@pytest.mark.parametrize(
    ("step", "name", "wrong"),
    [
        (single.cumulative, "flip", lambda x, axes: x),
        (movement.concat, "concat", lambda parts, axis, join=ops.concat: join(parts[::-1], axis)),
    ],
    ids=["an attribute is ignored", "operands change places"],
)
def test_a_planted_fault_is_caught_and_shrunk(step, name, wrong, monkeypatch):
    monkeypatch.setattr(ops, name, wrong)
    cases = (draw_case(seed, {step: 1}) for seed in range(12))
    tried = campaign.outcomes(
        check_case, [case for case in cases if len(case.model.graph.node) > 1]
    )
    failures = [(case, outcome) for case, outcome in tried if "are wrong" in outcome]
    case, _ = campaign.shrunk(FUZZER, *failures[0])
    assert (len(case.model.graph.node), len(case.feeds)) == (1, 1)
    monkeypatch.undo()
    check_case(case)
