"""State on a GPU."""

import pytest

import ferrule
from generation import language_models
from runtime import state_cases

pytestmark = pytest.mark.usefixtures("gpu")


@pytest.mark.parametrize("name", state_cases.CASES)
def test_steps_match_state_that_is_fed_by_hand(name):
    state_cases.check_steps(name, target="cuda")


def test_a_step_that_fails_after_writing_changes_nothing():
    state_cases.check_a_failure_after_the_write(target="cuda")


@pytest.mark.parametrize("name", ["recurrent", "cached_attention", "table"])
def test_state_stays_on_the_gpu(standin, name):
    graph, pairs, _, series = state_cases.CASES[name]()
    session = ferrule.compile(graph, target="cuda", state=pairs).session()
    session.run(series[0])
    with standin.counting() as change:
        (y,) = session.run(series[1]).values()
    # Rows that are scattered are uploaded again, to be kept for the other copy of their state.
    kept = series[1]["rows"].nbytes if name == "table" else 0
    assert change["bytes_uploaded"] == sum(feed.nbytes for feed in series[1].values()) + kept
    assert change["bytes_downloaded"] == y.nbytes


def test_a_decoder_feeds_and_rewinds():
    language_models.check_feeds_and_rewinds(target="cuda")
