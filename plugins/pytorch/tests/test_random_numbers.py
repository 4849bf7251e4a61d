import numpy as np
import pytest
import torch
from torch.nn import functional

import ferrule
from harness import Function

COUNT = 20_000


def draw(function, *inputs):
    model = ferrule.compile(torch.export.export(Function(function), inputs), seed=3)
    feeds = {port.name: x.numpy() for port, x in zip(model.inputs, inputs, strict=True)}
    return list(model.run(feeds).values())


def distance(a, b):
    """The greatest gap between the distribution functions of two samples."""
    a, b = np.sort(a, axis=None), np.sort(b, axis=None)
    shares = [np.searchsorted(x, np.concatenate([a, b]), "right") / x.size for x in (a, b)]
    return np.abs(shares[0] - shares[1]).max()


def test_samples_follow_the_distributions_that_pytorch_draws_from():
    def function(x):
        return [
            torch.rand(COUNT),
            torch.randn(COUNT, dtype=torch.float64),
            torch.rand_like(x) - torch.rand_like(x),
            torch.randn_like(x),
            torch.randint(7, [COUNT]),
            torch.randint(-(2**62), 2**62, [COUNT]),
            torch.randint(2**62, [COUNT]) % 4,
            torch.randint_like(x, 5),
            torch.randint_like(x, -3, 2, dtype=torch.int8),
            torch.bernoulli(x),
            x.clone().bernoulli_(0.8),
            x.clone().uniform_(-2, 5),
            x.clone().normal_(3, 0.5),
            x.clone().exponential_(2),
            x.clone().cauchy_(1, 2),
            x.clone().log_normal_(),
            x.clone().geometric_(0.2),
            torch.normal(x, x * 4),
            torch.normal(2.0, x),
            torch.normal(1.0, 3.0, [COUNT]),
            functional.dropout(x, 0.75),
            functional.rrelu(-x, 0.1, 0.6, training=True),
            torch.native_dropout(x, 0.75, True)[1],
        ]

    x = torch.full([COUNT], 0.25)
    torch.manual_seed(0)
    for index, (actual, expected) in enumerate(zip(draw(function, x), function(x), strict=True)):
        assert actual.dtype == expected.numpy().dtype
        assert distance(actual, expected.numpy()) < 0.025, index


def test_a_narrow_uniform_number_stays_below_one():
    (result,) = draw(torch.rand_like, torch.zeros(COUNT, dtype=torch.float16))
    assert 0.99 < result.max() < 1


def test_a_permutation_has_every_index_once():
    (result,) = draw(lambda x: torch.randperm(x.shape[0]), torch.zeros(50))
    assert sorted(result) == list(range(50)) != list(result)


def test_multinomial_draws_by_weight():
    weights = torch.tensor([0, 3, 0, 1, 4, 2, 0.0])

    def function(weights):
        return [weights.multinomial(COUNT, True), weights.expand(COUNT, -1).multinomial(4)]

    repeated, once_each = draw(function, weights)
    for sample in (repeated, once_each[:, 0]):
        shares = np.bincount(sample, minlength=7) / COUNT
        np.testing.assert_allclose(shares, weights / 10, rtol=0.1)
    assert (np.sort(once_each) == [1, 3, 4, 5]).all()


def test_multinomial_refuses_a_negative_weight():
    with pytest.raises(ferrule.InputError, match="weights"):
        draw(lambda weights: weights.multinomial(1), torch.tensor([2.0, -1]))
