"""Sorting, searching and counting."""

import torch

from harness import check, noise

NAN, INF = float("nan"), float("inf")


def test_orders_with_ties_and_nan():
    def order(x):
        return (
            tuple(x.sort(stable=True)),
            tuple(x.sort(dim=0, descending=True, stable=True)),
            x.topk(2).values,
            x.kthvalue(3, keepdim=True).values,
            tuple(x.median(1)),
            tuple(x.nanmedian(1, keepdim=True)),
            x.median(),
            x.nanmedian(),
            x[:0].median(),
            tuple(x.nan_to_num().mode()),
            tuple(x[0, 0].sort()),
            tuple(x[0, 0].median(0)),
        )

    check(order, torch.tensor([[2, 1, 2, 1, 5, -INF], [3, NAN, 0, NAN, 3, 3], [4, 4, 4, 1, 1, 1]]))


def test_indices_of_the_top():
    check(
        lambda x: (tuple(x.topk(2, 0, largest=False)), tuple(x.kthvalue(2)), x.argsort()),
        noise(3, 6),
        free=True,
        others=[(noise(7, 3),)],
    )


def test_searches():
    def search(rows, values):
        ordered, sorter = rows.sort()
        return (
            torch.searchsorted(ordered, values),
            torch.searchsorted(rows, values, side="right", sorter=sorter, out_int32=True),
            torch.searchsorted(ordered[0], 0.5),
            torch.bucketize(values, ordered[1], right=True),
            torch.isin(values, rows),
            torch.isin(values, 1, invert=True),
        )

    def case(length):
        values = noise(2, 9, dtype=torch.int32).float()
        values[0, :2] = torch.tensor([NAN, INF])
        return noise(2, length, dtype=torch.int64), values

    check(search, *case(4))
    check(search, *case(5), free=True, others=[case(1), case(32)])


def test_sizes_that_depend_on_data():
    def count(x):
        flat = x.flatten().abs()
        return (
            x.nonzero(),
            torch.nonzero_static(x, size=5, fill_value=-7),
            x.unique(return_inverse=True, return_counts=True),
            x.unique(dim=1, return_inverse=True, return_counts=True),
            x.unique_consecutive(return_inverse=True, return_counts=True),
            x.unique_consecutive(dim=0, return_counts=True),
            flat.bincount(minlength=3),
            flat.repeat_interleave(flat),
            x.float().histc(4),
            x.float().histc(3, -1, 2),
        )

    x = torch.tensor([[1, 0, 1, -2], [1, 0, 1, -2], [5, 5, 5, 0]])
    check(count, x, others=[(torch.zeros_like(x),), (noise(3, 4, dtype=torch.int64),)])


def test_each_nan_is_unique():
    check(lambda x: x.unique(return_counts=True), torch.tensor([NAN, 1, NAN, 1, -INF]))
