import math

import pytest
import torch
import torch.nn.functional as F  # noqa: N812

from harness import check, noise


def pools(axes, *names):
    return [getattr(F, f"{name}{axes}d") for name in names]


def tied(*shape):
    return noise(*shape).round()


@pytest.mark.parametrize("axes", [1, 2, 3])
def test_windows(axes):
    maximum, average, lp, unpool = pools(axes, "max_pool", "avg_pool", "lp_pool", "max_unpool")
    window = (3, 2, 3)[:axes], (2, 3, 1)[:axes], (1, 1, 0)[:axes]

    def function(x):
        return (
            maximum(x, *window, 2, ceil_mode=True),
            maximum(x[0], *window, return_indices=True),
            unpool(*maximum(x, 2, return_indices=True), 2, output_size=x.shape[2:]),
            average(x, *window, ceil_mode=True),
            average(x[0], *window, ceil_mode=True, count_include_pad=False),
            lp(x, 2, 2, ceil_mode=True),
            [average(x, *window, ceil_mode=True, divisor_override=5)] if axes > 1 else [],
        )

    check(function, tied(2, 3, *(8, 7, 5)[:axes]))


def test_windows_over_free_sizes():
    def function(x):
        return F.max_pool2d(x, 3, 2, 1, return_indices=True), F.avg_pool2d(x, 3, 2, 1, False, False)

    check(function, tied(2, 3, 8, 7), free=True, others=[(tied(1, 2, 5, 12),)])


def test_integer_averages_truncate():
    x = noise(2, 3, 5, 4, dtype=torch.int64)
    check(lambda x: [F.avg_pool2d(x, 3, 2, 1), F.avg_pool2d(x, (5, 4))], x)


@pytest.mark.parametrize("sizes", [(1,), (3,), (4, 9), (1, 3), (2, 5, 3)])
def test_adaptive_windows(sizes):
    maximum, average = pools(len(sizes), "adaptive_max_pool", "adaptive_avg_pool")

    def function(x):
        return maximum(x, sizes, return_indices=True), average(x, sizes), average(x[0], sizes)

    check(function, tied(2, 3, *(8, 7, 6)[: len(sizes)]))


def test_adaptive_windows_over_free_sizes():
    def function(x):
        return (
            F.adaptive_max_pool2d(x, (3, 2), return_indices=True),
            F.adaptive_avg_pool2d(x, (4, 3)),
            F.adaptive_avg_pool2d(x, (None, 1)),
            F.adaptive_avg_pool2d(x, 1),
        )

    others = [(tied(1, 2, 2, 13),), (tied(3, 2, 12, 6),)]
    check(function, tied(2, 3, 8, 7), free=True, others=others)


def test_the_last_nan_is_the_maximum():
    x = noise(1, 2, 6, 6)
    x[0, 0, 0, :2] = x[0, 1, 4, 3] = math.nan
    x[0, 1, :3, :3] = -math.inf

    def function(x):
        return F.adaptive_max_pool2d(x, 4, True), F.max_pool2d(x, 3, 2, 1, return_indices=True)

    check(function, x)


def test_global_pooling_takes_any_rank():
    check(lambda x: torch.nn.functional.adaptive_avg_pool2d(x, 1), noise(2, 3, 2, 4, 5))
