"""Draws, against the probabilities that the options define."""

import numpy as np
import pytest

from ferrule import InputError, ModelError
from ferrule.generation.sampling import Sampler
from samples.sample import noise

DRAWS = 2000


def probabilities(scores, temperature, top_k, top_p):
    order = np.argsort(-scores)[:top_k]
    weights = np.exp(scores[order].astype(float) / temperature)
    kept = np.cumsum(weights) - weights < top_p * weights.sum()
    result = np.zeros(len(scores))
    result[order[kept]] = weights[kept] / weights[kept].sum()
    return result


@pytest.mark.parametrize("size", [7, 2500])
@pytest.mark.parametrize("options", [(1, None, 1), (0.5, 5, 1), (2, None, 0.6), (1.5, 400, 0.8)])
def test_draws_follow_the_distribution(size, options):
    scores = noise(size) * 3
    scores[1] = -np.inf
    sampler, expected = Sampler(*options, seed=0), probabilities(scores, *options)
    counts = np.bincount([sampler(scores) for _ in range(DRAWS)], minlength=size)
    assert not counts[expected == 0].any()
    assert counts[expected > 10 / DRAWS].all()
    # Kolmogorov and Smirnov's bound, at one in a thousand.
    assert np.abs(np.cumsum(counts / DRAWS - expected)).max() < 1.95 / np.sqrt(DRAWS)


def test_the_highest_scores_may_share_a_column_or_lie_past_the_last_whole_row():
    scores = noise(4100) / 9
    scores[chosen := [5, 1029, 2053, 4099]] = 2
    sampler = Sampler(9, 4, 1, 0)
    assert {sampler(scores) for _ in range(100)} == set(chosen)


def test_a_seed_repeats():
    def draws(seed):
        sampler = Sampler(1, None, 1, seed)
        return [sampler(noise(300)) for _ in range(10)]

    assert draws(1) == draws(1) != draws(2)


@pytest.mark.parametrize("options", [(0, 9, 0.9), (1e-300, None, 1), (9, 1, 1), (9, None, 1e-9)])
def test_the_narrowest_options_take_the_likeliest(options):
    assert Sampler(*options, seed=0)(noise(700) * 1e4) == noise(700).argmax()


@pytest.mark.parametrize("temperature", [0, 1])
@pytest.mark.parametrize("scores", [[1, np.nan], [np.inf, 1], [-np.inf, -np.inf]])
def test_scores_that_are_no_distribution(scores, temperature):
    with pytest.raises(ModelError, match="no token can be chosen"):
        Sampler(temperature, None, 1, 0)(np.array(scores, np.float32))


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *[("temperature", value) for value in (-1, np.nan, np.inf, "1")],
        *[("top_k", value) for value in (0, 1.5, True)],
        *[("top_p", value) for value in (0, 1.1, np.nan, None)],
        ("seed", -1),
    ],
)
def test_bad_options(name, value):
    with pytest.raises(InputError, match=f"`{name}` must be"):
        Sampler(**{"temperature": 1, "top_k": None, "top_p": 1, "seed": None, name: value})
