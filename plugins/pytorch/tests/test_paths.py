"""Models whose Python reads data: branches, checks, and numbers that decide sizes."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F  # noqa: N812
from torch import distributions, nn

import ferrule
from ferrule import InputError, UnsupportedError
from harness import agrees, noise

POSITIVE, NEGATIVE = torch.tensor([1.0, 2, 3]), torch.tensor([-1.0, -2, -3])
MIXED = torch.tensor([-1.0, 5, -3])


def nested(x):
    kept = x[x > 0]
    if len(kept) == 0:
        return x.new_zeros(2, 2)
    if kept.sum().item() > 5.5:
        return kept / len(kept)
    return kept.max()


def test_each_path_has_its_own_sizes_and_ranks():
    model = agrees(nested, [POSITIVE], [NEGATIVE], [MIXED])
    assert ferrule.verify(nested, {"x": NEGATIVE.numpy()}, example=POSITIVE).ok
    assert model.outputs[0].ranks == (0, 1, 2)


def test_what_precedes_a_branch_is_computed_once():
    layer = nn.Linear(3, 3).eval()

    def function(x):
        y = layer(x)
        return y + 1 if y[y > 0].shape[0] > 1 else y - 1

    agrees(function, [POSITIVE], [NEGATIVE])
    graph = ferrule.import_model(function, example=POSITIVE)
    nodes = graph.body.walk()
    assert [node.op.mnemonic for node in nodes].count("matmul") == 1


def test_a_nan_fails_a_test_and_its_opposite():
    def function(x):
        total = x.sum().item()
        return torch.full((), 1 if total > 0 else 2 if total <= 0 else 3)

    agrees(function, [POSITIVE], [NEGATIVE], [POSITIVE * torch.nan])


def test_a_model_cannot_catch_the_end_of_a_trace():
    def function(x):
        try:
            return x if torch.equal(x, x.abs()) else x * 2
        except BaseException:
            return x * 3

    agrees(function, [POSITIVE], [MIXED])


def raising(x):
    if x.min().item() < 0:
        raise ValueError("negative")
    return x.sqrt()


def raising_after_more_work(x):
    if (x < 0).any():
        raise ValueError("many" if x.numel() > 1 else "one")
    return x.sqrt()


def validating(x):
    return distributions.Normal(-x, x, validate_args=True).log_prob(x)


@pytest.mark.parametrize("function", [raising, raising_after_more_work, validating])
def test_an_error_that_data_causes_is_raised_by_the_run(function):
    model = agrees(function, [POSITIVE], [POSITIVE * 2])
    with pytest.raises(InputError, match=r"raises an error for such values, at test_paths\.py"):
        model(MIXED)


def test_numbers_stay_free_through_the_builtins():
    def function(x, lengths):
        assert np.dtype(int).kind == "i"
        longest, half = int(lengths.max()), int(len(x) / 2)
        zeros = torch.zeros(lengths[0], 2)
        return x[:longest] / float(x.max()), x[half:], zeros, F.one_hot(lengths)

    cases = [noise(5), torch.tensor([2, 3])], [noise(8), torch.tensor([4, 1])]
    agrees(function, *cases, shapes={"x": ("n",)})
    with pytest.raises(InputError, match="NaN"):
        agrees(lambda x: x * int(x[0]), [MIXED / 3])(MIXED * torch.nan)


def test_squeeze_removes_the_sizes_that_are_one_in_each_run():
    cases = ([noise(*shape)] for shape in ((2, 3), (1, 3), (1, 1)))
    agrees(lambda x: x.squeeze() * 2, *cases, shapes={"x": ("a", "b")})
    agrees(lambda x: (x > 0).nonzero().squeeze(), [POSITIVE], [MIXED], [NEGATIVE])


def test_a_free_size_can_have_a_least_value():
    net = nn.Sequential(nn.Conv1d(2, 2, 3), nn.MaxPool1d(2), nn.InstanceNorm1d(2)).eval()
    model = agrees(net, [noise(1, 2, 12)], [noise(1, 2, 9)], shapes={"input": (1, 2, "n")})
    for length in (0, 1, 5):
        with pytest.raises(InputError, match=rf"input\.shape\[2\] = {length}"):
            model(noise(1, 2, length))


class Remembering(nn.Module):
    """Either path gives the same results call after call, but one changes those of the other."""

    def __init__(self, in_place):
        super().__init__()
        self.shift = torch.zeros(()) if in_place else 0
        self.eval()

    def forward(self, x):
        if x.sum() > 0:
            self.shift = self.shift.fill_(1) if torch.is_tensor(self.shift) else 1
            return x
        return x + self.shift


class Deciding(nn.Module):
    """Only a condition reads its state."""

    def __init__(self):
        super().__init__()
        self.threshold = 0
        self.eval()

    def forward(self, x):
        y = x if x.sum() > self.threshold else -x
        self.threshold = 10
        return y


@pytest.mark.parametrize("net", [Remembering(False), Remembering(True), Deciding()])
def test_state_that_reaches_another_path_or_a_condition_is_refused(net):
    with pytest.raises(UnsupportedError, match=r"keeps state in '(shift|threshold)'"):
        ferrule.compile(net, example=POSITIVE)


class Caching(nn.Module):
    def __init__(self):
        super().__init__()
        self.tables, self.scale = [torch.ones(3)], None
        self.eval()

    def forward(self, x):
        self.tables = [table.to(x.device, x.dtype) for table in self.tables]
        y = x + self.tables[0] if x.sum() > 0 else x
        self.scale = self.scale or 2
        return y * self.scale


def test_a_cache_is_no_state_on_any_path():
    agrees(Caching(), [POSITIVE], [NEGATIVE])


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x: x if x.sum() > 0 else None, "differ in structure"),
        (lambda x: x if torch.rand(()) > 0.5 else -x, "random numbers"),
        (lambda x: torch.stack(list(x[x > 0])), "a loop over its rows"),
    ],
)
def test_a_refusal_names_the_line(function, reason):
    with pytest.raises(UnsupportedError, match=reason) as refusal:
        ferrule.compile(function, example=POSITIVE)
    assert "test_paths.py:" in str(refusal.value)
